"""The base class of the multinomial and the ordinal logit, whose penalized log-likelihood is concave."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pgmpy_lci._types import FloatArray, IndexArray
from pgmpy_lci.cpds.design import NodeRows
from pgmpy_lci.cpds.newton import Derivatives, NewtonModel
from pgmpy_lci.cpds.node_model import DiscreteModel
from pgmpy_lci.cpds.regressors import Regressors


@dataclass(frozen=True, eq=False)
class LogitModel(NewtonModel, DiscreteModel):
    """An ordinal parent enters as one score."""

    @property
    def regressors(self) -> Regressors:
        return self.family.score_regressors

    @abstractmethod
    def compute_initial_parameters(self, frequencies: FloatArray) -> FloatArray:
        """Return the parameters that give each row the positive state ``frequencies``."""

    def read_response(self, rows: NodeRows) -> IndexArray:
        return rows.get_codes(self.family.node)

    def get_start(self) -> Self:
        if len(self.parameters):
            return self
        encoding = self.family.encoding
        frequencies = np.maximum(encoding.state_frequencies, self.pseudo_weight / encoding.observed_count)
        return replace(self, parameters=self.compute_initial_parameters(frequencies / frequencies.sum()))

    def compute_pseudo_row_derivatives(self, trial: Self) -> Derivatives | None:
        return self._pseudo_rows and trial.compute_derivatives(*self._pseudo_rows)

    @cached_property
    def _pseudo_rows(self) -> tuple[FloatArray, IndexArray, FloatArray] | None:
        """One row at the mean of the regressors for each state that does not occur, or None if all occur."""
        encoding = self.family.encoding
        if encoding.observed_state_count == encoding.state_count:
            return None
        codes = np.flatnonzero(encoding.state_frequencies == 0)
        matrix = np.zeros((len(self.regressors.columns), len(codes)))
        matrix[0] = 1
        return matrix, codes, np.full(len(codes), self.pseudo_weight)
