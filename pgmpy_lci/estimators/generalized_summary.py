"""The summary of a generalized linear network."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pgmpy_lci._types import FloatArray
from pgmpy_lci.cpds.node_model import NodeModel
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import format_names
from pgmpy_lci.estimators.block_covariance import BlockCovariance
from pgmpy_lci.estimators.deferred_covariance import DeferredResults, EstimateUncertainty
from pgmpy_lci.estimators.intervals import Intervals
from pgmpy_lci.estimators.mixed import SUMMARY_COLUMNS
from pgmpy_lci.estimators.summary import Summary, build_network_summary
from pgmpy_lci.likelihoods.generalized.estimates import CovarianceBlock, GeneralizedEstimates
from pgmpy_lci.likelihoods.generalized.fit import GeneralizedFit
from pgmpy_lci.likelihoods.sandwich import Sandwich
from pgmpy_lci.reporting import make_multi_index
from pgmpy_lci.structure.chain import Chain


class DeferredBlockCovariance(DeferredResults):
    """The covariance of a generalized fit. After Monte Carlo EM, the model-based one also needs the rows."""

    def __init__(self, dataset: Dataset | None, fit: GeneralizedFit) -> None:
        super().__init__(dataset, fit.matches_dataset, {"blocks": partial(_compute_blocks, fit)})
        self._fit = fit

    def compute_uncertainty(self, robust: bool) -> EstimateUncertainty:
        estimates = GeneralizedEstimates(self._fit)
        if self._fit.coupled_nodes:
            blocks = self.get_result("blocks", "Refit.")
        else:
            blocks = self.get_result("blocks") if robust else estimates.compute_normal_blocks()
        normal_variances = _gather_values(blocks, [block.normal.diagonal() for block in blocks])
        standard_errors = np.where(estimates.estimable_mask, np.sqrt(normal_variances), np.nan)
        matrices = [block.robust if robust else block.normal for block in blocks]
        covariance = BlockCovariance([block.indices for block in blocks], matrices)
        if not robust:
            return EstimateUncertainty(standard_errors, None, covariance)
        robust_variances = _gather_values(blocks, [block.robust.diagonal() for block in blocks])
        sandwich = Sandwich(
            robust_variances / np.where(normal_variances > 0, normal_variances, 1),
            _gather_values(blocks, [block.design_effect for block in blocks]),
            _gather_values(blocks, [block.df for block in blocks]),
        )
        return EstimateUncertainty(standard_errors, sandwich, covariance)


def build_generalized_summary(fit: GeneralizedFit, chain: Chain | None, intervals: Intervals) -> Summary:
    models, encodings, terms = fit.network.models, fit.network.design.encodings, GeneralizedEstimates(fit).terms
    node_by_term = np.repeat(np.arange(len(terms)), [len(node_terms.labels) for node_terms in terms])
    labels = [label for node_terms in terms for label in node_terms.labels]
    index = make_multi_index(variable=fit.dag.get_names(node_by_term), term=labels)
    summary_table = pd.DataFrame(np.nan, index=index, columns=SUMMARY_COLUMNS)
    row_counts = np.array([encoding.observed_count for encoding in encodings])
    table_nodes = [v for v, node_terms in enumerate(terms) if node_terms.row_counts is not None]
    regression_nodes = [v for v, node_terms in enumerate(terms) if node_terms.row_counts is None]
    is_probability, columns = np.isin(node_by_term, table_nodes), {}
    if table_nodes:
        columns[True] = intervals.select_estimates(is_probability).compute_probability_columns(
            np.concatenate([terms[v].estimates for v in table_nodes]),
            np.concatenate([np.asarray(terms[v].row_counts) for v in table_nodes]),
        )
    if regression_nodes:
        columns[False] = intervals.select_estimates(~is_probability).compute_coefficient_columns(
            [terms[v].estimates for v in regression_nodes],
            row_counts[regression_nodes] * [terms[v].row_fraction for v in regression_nodes],
            np.array([terms[v].residual_df_loss for v in regression_nodes]),
            np.ones(len(regression_nodes)),
        )
    for key, values_by_name in columns.items():
        for name, values in values_by_name.items():
            summary_table.loc[is_probability == key, name] = values

    variable_statistics = {
        "distribution": [model.name for model in models],
        "stratifier": np.fromiter(("" if model.stratifier is None else model.stratifier for model in models), object),
        "scale": [encoding.transform_scale or np.nan for encoding in encodings],
        "rows": row_counts,
        "parameters": [model.count_parameters() for model in models],
        "log_likelihood": fit.node_log_likelihoods,
    }
    notes = _build_notes(models, intervals, bool(regression_nodes), bool(table_nodes))
    summary = build_network_summary(
        "Generalized linear",
        fit,
        chain,
        summary_table,
        variable_statistics,
        notes,
        intervals.uncertainty,
        intervals.level,
    )
    method = f"Monte Carlo EM in {fit.n_iter} steps" if fit.n_iter else "each variable on its own rows"
    return replace(summary, title=f"{summary.title.partition(' (')[0]} ({method})")


def _build_notes(
    models: Sequence[NodeModel], intervals: Intervals, has_coefficients: bool, has_probabilities: bool
) -> list[str]:
    coefficient_method = "from t and the observed information"
    if intervals.uncertainty.sandwich is not None:
        coefficient_method = "robust, as the wider of the model-based and the sandwich t interval"
    methods = [coefficient_method] * has_coefficients + ["Clopper–Pearson for a table"] * has_probabilities
    notes = [
        f"Intervals ({intervals.level:.4g}) are {', or '.join(methods)}. They are approximate, and conditional on the "
        "selected distributions and transforms."
    ]
    encodings = models[0].family.design.encodings
    if transformed_names := [encoding.name for encoding in encodings if encoding.transform_scale]:
        notes.append(f"In responses and in terms, asinh(x / scale) replaces {format_names(transformed_names)}.")
    score_parents = {u for model in models if model.regressors.uses_scores for u in model.family.parents}
    if ordinal_names := [encodings[u].name for u in sorted(score_parents) if encodings[u].scores is not None]:
        notes.append(
            f"A logit has one slope for {format_names(ordinal_names)}: per unit of a numeric state, and otherwise per "
            "step from the first state."
        )
    if penalty := any(model.is_discrete for model in models) and models[0].family.penalties.logit:
        notes.append(f"Logit coefficients have a ridge penalty of {penalty:g}, and each table has one pseudo-row.")
    return notes


def _compute_blocks(fit: GeneralizedFit, dataset: Dataset) -> list[CovarianceBlock]:
    return GeneralizedEstimates(fit).compute_blocks(dataset)


def _gather_values(blocks: Sequence[CovarianceBlock], values: Sequence[Any]) -> FloatArray:
    """Return one value for each summary term, given the ``values`` of each of ``blocks``."""
    gathered_values = np.empty(sum(len(block.indices) for block in blocks))
    for block, block_values in zip(blocks, values, strict=True):
        gathered_values[block.indices] = block_values
    return gathered_values
