"""Log-likelihoods and point predictions of a generalized linear network, for rows that may have missing values."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pgmpy_lci._types import FloatArray, Node
from pgmpy_lci.cpds.design import DesignRows
from pgmpy_lci.data.assignment import ImputedValues
from pgmpy_lci.data.dataset import Dataset, Weights
from pgmpy_lci.data.row_chunks import sum_arrays
from pgmpy_lci.data.value_matrix import to_value_matrix
from pgmpy_lci.inference.engine import InferenceEngine, iter_row_slices
from pgmpy_lci.inference.importance import ImportanceSampler
from pgmpy_lci.inference.network_model import NetworkModel, mark_children
from pgmpy_lci.inference.subproblems import decompose_rows
from pgmpy_lci.structure.dag import compute_ancestral_mask

_VALUES_PER_CHUNK = 2**20


def score_dataset(network: NetworkModel, dataset: Dataset) -> float:
    """Return the weighted log-likelihood of the observed values of ``dataset``, in original units."""
    return float(dataset.summarize(partial(_score_frame, network), sum_arrays))


def score_values(network: NetworkModel, values: FloatArray, weights: FloatArray) -> float:
    """Return the same for ``values`` of shape (nodes, rows), which holds state indices and original units."""
    encodings = network.design.encodings
    total: Any = sum(encoding.sum_log_jacobians(row, weights) for encoding, row in zip(encodings, values, strict=True))
    step = max(_VALUES_PER_CHUNK // network.design.column_count, 1)
    for rows in (slice(start, start + step) for start in range(0, len(weights), step)):
        total += weights[rows] @ _compute_log_likelihoods(network, network.design.encode(values[:, rows]))
    return float(total)


def _compute_log_likelihoods(network: NetworkModel, values: FloatArray) -> FloatArray:
    """Return the log-likelihood of each row of the encoded ``values``.

    Each independent component of a row's missing values is integrated alone. Together their weights would be far more
    uneven, and their joint states too many to enumerate.
    """
    dag, missing_mask = network.dag, np.isnan(values)
    rows = DesignRows.from_observed(network.design, values.copy(), np.ones(values.shape[1]))
    log_likelihoods = network.sum_log_densities(rows, ~missing_mask & ~mark_children(dag, missing_mask))
    active_mask = compute_ancestral_mask(dag, ~missing_mask.T)
    if not (unknown_mask := missing_mask & active_mask).any():
        return log_likelihoods
    subproblems, row_indices, indices = decompose_rows(network, values, active_mask, unknown_mask)
    # In this order a chunk involves few nodes. Equal components are not merged, so that their errors average out.
    order = np.argsort(subproblems.unknown_mask.argmax(axis=0)[indices], kind="stable")
    row_indices, factor_mask = row_indices[order], subproblems.factor_mask.take(indices[order], axis=1)
    sampler = ImportanceSampler(network, values.take(row_indices, axis=1), "likelihood", active_mask=factor_mask)
    for particles in sampler.iter_particles():
        np.add.at(log_likelihoods, row_indices[particles.row_indices], particles.log_likelihoods)
    return log_likelihoods


def impute_missing(network: NetworkModel, frame: pd.DataFrame, ignored_nodes: Collection[Node] = ()) -> ImputedValues:
    """Return the point predictions of the missing values of ``frame``, except for those of ``ignored_nodes``."""
    values, imputed_values = to_value_matrix(frame, network.states), {}
    ignored_indices = [v for v, node in enumerate(network.dag.nodes) if node in ignored_nodes]
    for v, predictions in predict_missing(InferenceEngine(network), values, ignored_indices).items():
        if (states := network.states[v]) is not None:
            predictions = np.fromiter(states, dtype=object)[predictions.astype(np.intp)]
        imputed_values[v] = np.isnan(values[v]), predictions
    return imputed_values


def predict_missing(
    engine: InferenceEngine, values: FloatArray, ignored_nodes: Collection[int] = ()
) -> dict[int, FloatArray]:
    """Map each node to the conditional means, or the indices of the most probable states, of its missing ``values``."""
    target_mask, is_discrete = np.isnan(values), engine.network.design.discrete_mask
    target_mask[list(ignored_nodes)] = False
    incomplete_indices = np.flatnonzero(target_mask.any(axis=0))
    chunks_by_node = {v: list[FloatArray]() for v in np.flatnonzero(target_mask.any(axis=1)).tolist()}
    for rows in iter_row_slices(len(incomplete_indices), len(values)):
        indices = incomplete_indices[rows]
        chunk, chunk_mask = values.take(indices, axis=1), target_mask.take(indices, axis=1)
        engine.check_evidence(chunk)
        for v, expectations in engine.compute_expectations(chunk, chunk_mask, needs_only_modes=True).items():
            chunks_by_node[v].append(expectations.argmax(axis=0).astype(float) if is_discrete[v] else expectations[0])
    return {v: np.concatenate(chunks) for v, chunks in chunks_by_node.items()}


def _score_frame(network: NetworkModel, frame: pd.DataFrame, weights: Weights) -> float:
    weights = np.ones(len(frame)) if weights is None else weights
    return score_values(network, to_value_matrix(frame, network.states), weights)
