"""The exact score of one family of a generalized linear network, on encoded rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pgmpy_lci._types import Node
from pgmpy_lci.cpds.design import DesignRows
from pgmpy_lci.cpds.node_model import Family, NodeModel, Penalties
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.likelihoods.generalized.fit import DEFAULT_LOGIT_PENALTY
from pgmpy_lci.likelihoods.generalized.node_fitting import Criterion, fit_models, list_candidates
from pgmpy_lci.likelihoods.generalized.rows import sum_over_rows

PENALTIES = Penalties(logit=DEFAULT_LOGIT_PENALTY)


@dataclass(frozen=True)
class FamilyFitter:
    """Fits and scores one family at a time, on the ``rows`` in which its node is active. The scores omit Jacobians."""

    rows: DesignRows
    penalty_per_parameter: float
    penalty_per_edge: float
    max_design_column_count: int  # of a node's parents

    @property
    def columns(self) -> tuple[Node, ...]:
        return tuple(encoding.name for encoding in self.rows.design.encodings)

    @property
    def has_missing_values(self) -> bool:
        return not self.rows.active_mask.all()

    @property
    def weighted_row_count(self) -> float:
        return float(self.rows.weights.sum())

    @property
    def criterion(self) -> Criterion:
        return Criterion(self.penalty_per_parameter, self.penalty_per_parameter)

    def score_fit(self, fit: NodeModel) -> float:
        return self.criterion.compute_score(fit) - self.penalty_per_edge * len(fit.family.parents)

    def fit_family(
        self, v: int, parents: Sequence[int], skipped_names: Collection[str] = (), is_approximate: bool = False
    ) -> list[NodeModel]:
        """Return the fit of each distribution of ``v`` that has one, except those in ``skipped_names``."""
        family = Family(self.rows.design, v, parents, PENALTIES)
        if family.regressors.free_column_count > self.max_design_column_count + 1:
            return []
        try:
            models = [model for model in list_candidates(family) if model.name not in skipped_names]
            return list(filter(None, fit_models(models, partial(sum_over_rows, [self.rows]), is_approximate)))
        except EstimationError:
            return []


class ExactScore(FamilyFitter):
    """The score for which the kernels call back to fit each family."""

    def compute_local_score(self, v: int, parents: Sequence[int]) -> float:
        """Return the score of the best distribution of ``v``, or −inf if none can be fitted."""
        return max(map(self.score_fit, self.fit_family(v, parents)), default=-np.inf)
