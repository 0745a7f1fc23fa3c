"""Faster forms of pgmpy's learners, for the tests that need only their output."""

import numpy as np
from pgmpy.causal_discovery import GES, PC
from scipy import special


class FastPC(PC):
    """pgmpy's PC with the t-test of its ``"pearsonr"``, computed from the correlation matrix."""

    def fit(self, X, y=None):
        correlations, index_by_name = X.corr().to_numpy(), {name: j for j, name in enumerate(X)}

        def is_independent(u, v, conditioning_set, significance_level):
            indices = [index_by_name[name] for name in (u, v, *conditioning_set)]
            precision = np.linalg.inv(correlations[indices][:, indices])
            r_squared = precision[0, 1] ** 2 / (precision[0, 0] * precision[1, 1])
            return special.betainc((len(X) - len(indices)) / 2, 0.5, 1 - r_squared) >= significance_level

        self.ci_test, self.n_jobs = is_independent, 1
        return super().fit(X)


def build_memoized_ges():
    """Return a GES whose clones search only once on each table."""
    attributes_by_table = {}

    class MemoizedGES(GES):
        def fit(self, X, y=None):
            if (table := X.to_csv()) not in attributes_by_table:
                attributes_by_table[table] = vars(super().fit(X))
            vars(self).update(attributes_by_table[table])
            return self

    return MemoizedGES()
