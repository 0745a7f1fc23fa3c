"""Seemingly unrelated regressions, under the LCI model of their column spaces (AMPT §1) or with a free covariance.

Under the LCI model, each response is regressed on its regressors and on the responses whose column spaces are contained
in its column space. That is a Gaussian DAG model with the regressors as additional nodes, so the closed form and EM for
missing values both apply.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from pgmpy_lci._types import FloatArray, Node, Regression
from pgmpy_lci.data.grouped_statistics import GroupedStatistics
from pgmpy_lci.data.missing_patterns import compute_jointly_observed
from pgmpy_lci.data.moments import Moments
from pgmpy_lci.errors import EstimationError
from pgmpy_lci.likelihoods.fitting import fit_dag
from pgmpy_lci.likelihoods.gaussian.conditioning import StructuralEquations
from pgmpy_lci.likelihoods.gaussian.fit import compute_gaussian_log_likelihood
from pgmpy_lci.likelihoods.gaussian.likelihood import GaussianLikelihood
from pgmpy_lci.regression.em import SystemEM
from pgmpy_lci.regression.equations import Equations
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.structure.lattice import Lattice


@dataclass(frozen=True)
class SystemFit:
    equations: Equations
    dag: Dag  # of the errors
    basis_coefficients: list[FloatArray]
    regressions: list[Regression]  # of each error on its parents
    log_likelihood: float
    n_iter: int

    @cached_property
    def coefficients(self) -> list[FloatArray]:
        """The coefficients of each equation on its terms, each of shape (terms,)."""
        equations = self.equations
        return [
            equations.ols_coefficients[i] + equations.basis_to_terms[i] @ coefficients
            for i, coefficients in enumerate(self.basis_coefficients)
        ]

    @property
    def error_distribution(self) -> StructuralEquations:
        return StructuralEquations.from_regressions(self.dag, self.regressions)

    @property
    def covariance(self) -> FloatArray:
        """The covariance of the errors, of shape (responses, responses)."""
        return self.error_distribution.compute_covariance(self.dag.order)

    @property
    def identified_parent_counts(self) -> list[int]:
        """For each response, the number of parents that are jointly observed with it."""
        jointly_observed = compute_jointly_observed(self.equations.observed_mask)
        return [int(jointly_observed[v].take(parents).sum()) for v, parents in enumerate(self.dag.parents)]

    @property
    def restriction_count(self) -> int:
        """The number of covariances that the data identify and this model constrains."""
        jointly_observed = compute_jointly_observed(self.equations.observed_mask)
        return int(np.triu(jointly_observed, 1).sum()) - sum(self.identified_parent_counts)

    def compute_log_likelihood_and_row_count(self, rows: GroupedStatistics) -> FloatArray:
        """Return an array of the log-likelihood of ``rows`` and the number of them that observe a response."""
        error_moments = Moments.from_array(self.dag.nodes, self.compute_residuals(rows.means))
        log_likelihood = compute_gaussian_log_likelihood(self.dag, self.regressions, error_moments)
        return np.array([log_likelihood, error_moments.weighted_row_count])

    def compute_residuals(self, values: FloatArray) -> FloatArray:
        """Return the residuals, of shape (rows, responses), of data rows with the columns of ``equations.moments``."""
        means = [
            values[:, indices] @ beta
            for indices, beta in zip(self.equations.term_indices, self.coefficients, strict=True)
        ]
        return values[:, -len(means) :] - np.column_stack(means)


def fit_lattice_model(equations: Equations, lattice: Lattice) -> SystemFit:
    """Fit ``equations`` with the independences of ``lattice`` imposed on the errors."""
    # Within a block, the most frequently observed responses come first, which yields a closed form whenever one exists.
    index_by_response: dict[Node, int] = {response: i for i, response in enumerate(equations.responses)}
    blocks = [[index_by_response[response] for response in block] for block in lattice.blocks]
    order = [i for block in blocks for i in sorted(block, key=lambda i: -equations.observed_counts[i])]
    dag = lattice.to_indexed_dag().orient_edges(order)

    # An equation's coefficients are its direct effects plus the indirect effects through its parent responses.
    network_fit, basis_coefficients, regressions = fit_dag(*_build_network_model(equations, dag)), [], []
    for terms, (_, slopes, std) in zip(equations.terms, network_fit.regressions, strict=False):
        basis_coefficients.append(slopes[: len(terms)].copy())
        regressions.append(Regression(0.0, slopes[len(terms) :], std))
    for i in dag.order:
        for j, slope in zip(dag.parents[i], regressions[i].slopes, strict=True):
            basis_coefficients[i] += slope * equations.project_coefficients(j, basis_coefficients[j], i)

    # Each basis column has unit norm, so it adds the same constant to the log-likelihood of the network.
    weighted_row_count = equations.moments.weighted_row_count
    regressor_log_likelihood = -weighted_row_count / 2 * (np.log(2 * np.pi / weighted_row_count) + 1)
    log_likelihood = network_fit.log_likelihood - regressor_log_likelihood * sum(map(len, equations.terms))
    return SystemFit(equations, dag, basis_coefficients, regressions, float(log_likelihood), network_fit.n_iter)


def fit_unrestricted_model(restricted_fit: SystemFit) -> SystemFit:
    """Fit the system with a free error covariance, by EM starting from ``restricted_fit``."""
    dag = Dag.build_saturated(restricted_fit.dag.nodes, restricted_fit.dag.order)
    em = SystemEM(restricted_fit.equations, dag)
    try:
        initial_vector = em.pack_parameters(restricted_fit.basis_coefficients, restricted_fit.error_distribution)
        parameter_vector, iteration_count = em.maximize_likelihood(initial_vector)
    except EstimationError as error:
        raise EstimationError(
            f"With a free covariance of the errors the likelihood has no maximum. {error.cause}",
            'Add regressors until the equations nest, or pass covariance="lattice" to impose independences.',
        ) from None
    return SystemFit(
        restricted_fit.equations,
        dag,
        em.unpack_basis_coefficients(parameter_vector),
        em.unpack_regressions(parameter_vector),
        em.run_e_step(parameter_vector).log_likelihood,
        iteration_count,
    )


def _build_network_model(equations: Equations, error_dag: Dag) -> tuple[GaussianLikelihood, Dag]:
    """Return the likelihood and the DAG of the system as a Gaussian DAG model.

    The nodes are the responses, followed by the basis columns of each equation.
    """
    data_moments, regressors, parents = equations.moments, list[str](), []
    for response, terms, parent_responses in zip(equations.responses, equations.terms, error_dag.parents, strict=True):
        offset = len(equations.responses) + len(regressors)
        parents.append((*range(offset, offset + len(terms)), *parent_responses))
        regressors += [f"{term} (for {response})" for term in terms]
    columns = (*equations.responses, *regressors)

    # One extra pseudo-row per pattern, nonzero only in the constant column, fixes the network's intercepts at 0.
    pattern_count = len(data_moments.weights)
    values = np.column_stack([equations.residuals, *equations.bases])
    moments = Moments(
        columns=columns,
        center=np.zeros(len(columns)),
        observed_mask=np.column_stack([equations.observed_mask, np.ones((pattern_count, len(regressors)), dtype=bool)]),
        weights=data_moments.weights,
        row_counts=data_moments.row_counts,
        pseudo_rows=linalg.block_diag(np.ones((pattern_count, 1)), values),
        pattern_indices=np.concatenate([np.arange(pattern_count), data_moments.pattern_indices]),
    )
    return GaussianLikelihood(moments), Dag.from_parents(columns, parents + [()] * len(regressors))
