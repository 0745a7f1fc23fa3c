"""The imputation engine for continuous tables. Its Markov chain runs on sufficient statistics, not on the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from pgmpy_lci._types import FloatArray, IndexArray
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.imputation.engine import DrawRequest, MissingValues
from pgmpy_lci.imputation.matching import count_matching_rounds, match_donors
from pgmpy_lci.imputation.posterior import PosteriorSampler
from pgmpy_lci.likelihoods.gaussian.conditioning import StructuralEquations
from pgmpy_lci.likelihoods.gaussian.fit import GaussianFit
from pgmpy_lci.likelihoods.gaussian.likelihood import GaussianLikelihood
from pgmpy_lci.likelihoods.mixed.sampling import CenteredParameters, sample_missing_values
from pgmpy_lci.reporting import make_index
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.partitioned_dag import PartitionedDag


@dataclass(frozen=True)
class GaussianEngine:
    fit: GaussianFit
    column_indices: Sequence[int]  # of the nodes of the fit; the other columns are left missing
    has_row_statistics: bool = True

    @property
    def dag(self) -> Dag:
        return self.fit.dag

    def predict(self, values: FloatArray) -> MissingValues:
        imputed_values = self.fit.impute_missing(build_frame(self._select_columns(values), self.dag))
        return {self.column_indices[v]: column for v, (_, column) in imputed_values.items()}

    def iter_draws(self, request: DrawRequest) -> Iterator[MissingValues]:
        fit, rng, values = self.fit, request.rng, self._select_columns(request.values)
        donor_values = values
        if request.training_rows is not None and not request.is_training_data:
            donor_values = self._select_columns(request.training_rows.values)
        if request.training_rows is not None and not self.has_row_statistics:
            fit = replace(fit, likelihood=GaussianLikelihood.from_dataset(Dataset(build_frame(donor_values, fit.dag))))
        sampler = PosteriorSampler(fit)
        parameter_samples = sampler.sample(request.draw_count, rng)
        donors = recipients = _WorkingCopy(values, fit.dag, sampler.groups, parameter_samples, rng)
        columns = recipients.missing_rows_by_column
        if request.uses_donors and columns and donor_values is not values:
            donors = _WorkingCopy(donor_values, fit.dag, sampler.groups, parameter_samples, rng)
        donor_rows = {v: np.flatnonzero(~np.isnan(donor_values[v])) for v in columns if request.uses_donors}
        round_count = count_matching_rounds(donor_values[v, rows] for v, rows in donor_rows.items())
        for equations in parameter_samples:
            recipients.load_next_sample()
            if donors is not recipients:
                donors.load_next_sample()
            imputed_values = {v: recipients.values[v, rows] + recipients.center[v] for v, rows in columns.items()}
            for v in round_count * list(donor_rows):
                slopes = compute_conditional_slopes(equations, v)
                recipient_predictions = donor_predictions = slopes @ recipients.values
                if donors is not recipients:
                    donor_predictions = slopes @ donors.values
                matches = match_donors(donor_predictions[donor_rows[v]], recipient_predictions[columns[v]], rng)
                imputed_values[v] = donor_values[v, donor_rows[v][matches]]
                recipients.values[v, columns[v]] = imputed_values[v] - recipients.center[v]
            yield {self.column_indices[v]: column for v, column in imputed_values.items()}

    def drop_row_statistics(self) -> Self:
        """Replace the statistics of each missingness pattern, which may have one row, with their expected total."""
        if not self.has_row_statistics:
            return self
        moments = self.fit.build_completed_likelihood(1, np.random.default_rng(0)).moments
        likelihood = GaussianLikelihood(moments.center_at_mean())
        return replace(self, fit=replace(self.fit, likelihood=likelihood), has_row_statistics=False)

    def _select_columns(self, values: FloatArray) -> FloatArray:
        return values if len(values) == len(self.column_indices) else values[list(self.column_indices)]


def build_frame(values: FloatArray, dag: Dag) -> pd.DataFrame:
    return pd.DataFrame(values.T, columns=make_index(dag.nodes), copy=False)


def compute_conditional_slopes(equations: StructuralEquations, v: int) -> FloatArray:
    """Return the coefficients of the regression of node ``v`` on all others, with 0 for ``v`` itself."""
    matrix = equations.matrix
    slopes = -matrix[:, v] / np.square(matrix[:, v]).sum() @ matrix
    slopes[v] = 0
    return slopes


class _WorkingCopy:
    """A centered copy of ``values``, into which one sample of the missing values is loaded for each parameter set."""

    def __init__(
        self,
        values: FloatArray,
        dag: Dag,
        template: GroupedStatistics,
        parameter_samples: Sequence[StructuralEquations],
        rng: np.random.Generator,
    ) -> None:
        self.center, self.values, missing_mask = template.center, values - template.center[:, None], np.isnan(values)
        self.missing_rows_by_column: dict[int, IndexArray] = {
            v: np.flatnonzero(mask) for v, mask in enumerate(missing_mask) if mask.any()
        }
        incomplete_indices = np.flatnonzero(missing_mask.any(axis=0))
        rows = template.with_rows(np.zeros((0, len(incomplete_indices)), np.int8), self.values.T[incomplete_indices])
        parameter_sets = list(map(CenteredParameters.from_equations, parameter_samples))
        self._pending_samples = sample_missing_values(PartitionedDag.from_dag(dag, ()), rows, parameter_sets, rng)
        self._missing_indices = np.nonzero(missing_mask.T)[::-1]

    def load_next_sample(self) -> None:
        self.values[self._missing_indices] = self._pending_samples.pop(0).continuous_values
