"""The likelihood ratio test of nested conditional Gaussian models: one test of the CPTs, and one of the regressions.

Under the null the two are independent, since the second is conditional on all discrete columns. Fisher's method
combines their p-values.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from pgmpy_lci.likelihoods.mixed.likelihood import MixedLikelihood
from pgmpy_lci.structure.dag import Dag
from pgmpy_lci.validation.discrete import choose_discrete_test, run_discrete_test
from pgmpy_lci.validation.gaussian import run_gaussian_test
from pgmpy_lci.validation.nested_models import ModelComparison
from pgmpy_lci.validation.result import LikelihoodRatioResult, TestSettings
from pgmpy_lci.validation.stochastic_imputation import impute_grouped_states

type _Subtest = tuple[ModelComparison, LikelihoodRatioResult]


def run_mixed_test(
    comparison: ModelComparison, likelihood: MixedLikelihood, settings: TestSettings
) -> LikelihoodRatioResult:
    likelihood.check_columns_observed()
    imputed_rows = None
    if not likelihood.groups.counts.is_complete:
        groups, imputed_rows = impute_grouped_states(comparison.null, likelihood, settings.rng)
        likelihood = replace(likelihood, groups=groups)
    discrete_comparison = _build_discrete_comparison(comparison, sorted(likelihood.discrete_indices))
    continuous_comparison = _build_continuous_comparison(comparison, likelihood.discrete_indices)
    # Check the permutation limits first, so that either subtest raises before the other's expensive computation.
    choose_discrete_test(discrete_comparison, likelihood.discrete_likelihood, settings)
    continuous_result = run_gaussian_test(continuous_comparison, likelihood, settings, imputed_rows)
    discrete_result = run_discrete_test(discrete_comparison, likelihood.discrete_likelihood, settings)

    result_by_name = {"discrete": discrete_result, "continuous": continuous_result}
    methods = [f"{name} part: {result.method}" for name, result in result_by_name.items() if result.df]
    method = "; ".join(methods + ["combined by Fisher's method"] * (len(methods) == 2)) or continuous_result.method
    if imputed_rows is not None:
        method = f"approximate ({method}; missing states sampled once under the null)"
    pvalue = _combine_pvalues([result.pvalue for result in result_by_name.values() if result.df])
    subtests = [(discrete_comparison, discrete_result), (continuous_comparison, continuous_result)]
    table_factory = partial(_build_table, comparison, subtests, pvalue)
    statistic, df = discrete_result.statistic + continuous_result.statistic, discrete_result.df + continuous_result.df
    return LikelihoodRatioResult(settings.title, statistic, df, pvalue, method, table_factory)


def _build_discrete_comparison(comparison: ModelComparison, discrete_nodes: list[int]) -> ModelComparison:
    """Return the comparison of the subgraphs induced by ``discrete_nodes``."""
    null = comparison.null.build_subgraph(discrete_nodes)
    alternative = comparison.alternative.build_subgraph(discrete_nodes)
    if not comparison.is_aligned:
        return ModelComparison.from_dags(null, alternative)
    index_by_node = {v: i for i, v in enumerate(discrete_nodes)}
    layers = comparison.layers and [
        discrete_layer
        for layer in comparison.layers
        if (discrete_layer := [index_by_node[v] for v in layer if v in index_by_node])
    ]
    return ModelComparison(null, alternative, layers=layers, is_goodness_of_fit=comparison.is_goodness_of_fit)


def _build_continuous_comparison(comparison: ModelComparison, discrete_nodes: frozenset[int]) -> ModelComparison:
    """Return ``comparison`` without edges among ``discrete_nodes``, whose likelihood is then equal in both models."""

    def remove_discrete_edges(dag: Dag) -> Dag:
        parents = [() if v in discrete_nodes else node_parents for v, node_parents in enumerate(dag.parents)]
        return Dag(dag.nodes, parents, dag.order)

    null, alternative = remove_discrete_edges(comparison.null), remove_discrete_edges(comparison.alternative)
    if not (comparison.is_aligned or comparison.is_goodness_of_fit):
        return ModelComparison.from_dags(null, alternative, discrete_nodes)
    dfs = comparison.identified_dfs
    if dfs:
        dfs = [0 if v in discrete_nodes else df for v, df in enumerate(dfs)]
    return replace(comparison, null=null, alternative=alternative, identified_dfs=dfs)


def _combine_pvalues(pvalues: Sequence[float]) -> float:
    """Combine independent ``pvalues`` by Fisher's method. Return 1 if there are none."""
    if len(pvalues) < 2:
        return pvalues[0] if pvalues else 1.0
    with np.errstate(divide="ignore"):
        return float(special.chdtrc(2 * len(pvalues), -2 * np.log(pvalues).sum()))


def _build_table(comparison: ModelComparison, subtests: Sequence[_Subtest], pvalue: float) -> pd.DataFrame:
    """Merge the result tables of ``subtests`` by node group, or into one row if the statistic does not decompose."""
    if not (comparison.is_aligned and comparison.is_identified):
        statistic, df = (sum(getattr(result, name) for _, result in subtests) for name in ("statistic", "df"))
        return replace(comparison, is_aligned=False, layers=None).build_table([statistic], [df], [pvalue])
    row_index_by_node = {
        node: i for i, nodes in enumerate(comparison.node_groups) for node in comparison.null.get_names(nodes)
    }
    statistics, dfs = [0.0] * len(comparison.node_groups), [0] * len(comparison.node_groups)
    pvalues: list[list[float]] = [[] for _ in comparison.node_groups]
    for subtest_comparison, result in subtests:
        for nodes, row in zip(subtest_comparison.node_groups, result.table.itertuples(), strict=True):
            i = row_index_by_node[subtest_comparison.null.nodes[nodes[0]]]
            statistics[i] += row.statistic
            dfs[i] += row.df
            pvalues[i] += [row.pvalue] * bool(row.df)
    return comparison.build_table(statistics, dfs, list(map(_combine_pvalues, pvalues)))
