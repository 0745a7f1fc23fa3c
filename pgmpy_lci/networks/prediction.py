"""Point predictions, probabilities and intervals of the variables for which a table has no column."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from pgmpy_lci._types import FloatArray, Node
from pgmpy_lci.data.assignment import ImputedValues
from pgmpy_lci.data.dataset import Dataset, get_column_names
from pgmpy_lci.data.states import is_number
from pgmpy_lci.data.value_matrix import to_value_matrix
from pgmpy_lci.errors import DataError, LCIError, format_names
from pgmpy_lci.inference.distribution import build_quantile_statistic
from pgmpy_lci.inference.engine import InferenceEngine, iter_row_slices
from pgmpy_lci.reporting import make_index


def predict_absent_columns(
    data: Any, dtypes: Mapping[Node, Any], impute_missing: Callable[[pd.DataFrame], ImputedValues]
) -> Any:
    """Return predictions for the keys of ``dtypes`` that are not columns of ``data``.

    ``impute_missing`` takes a frame with one column for each of those keys, in their order.
    """
    available_columns = set(get_column_names(data))
    if not (absent_dtypes := {node: dtype for node, dtype in dtypes.items() if node not in available_columns}):
        raise DataError(
            "data has a column for every variable. Drop the columns to predict, or use an estimator's impute "
            "method for missing values."
        )
    dataset = Dataset(data, [node for node in dtypes if node in available_columns])
    return dataset.map_rows(partial(_predict_frame, list(dtypes), absent_dtypes, impute_missing), absent_dtypes)


def predict_probabilities(engine: InferenceEngine, data: Any) -> Any:
    """Return the probability of each state of the discrete variables that are not columns of ``data``."""
    nodes, encodings = _find_absent_nodes(engine, data, is_discrete=True), engine.network.design.encodings
    labels = [f"{encodings[v].name}_{state}" for v in nodes for state in encodings[v].states or ()]
    return _map_rows(engine, data, partial(_compute_probabilities, engine, nodes), pd.Index(_check_distinct(labels)))


def predict_intervals(engine: InferenceEngine, data: Any, level: float) -> Any:
    """Return the equal-tailed intervals of the continuous variables that are not columns of ``data``."""
    if not (is_number(level) and 0 < level < 1):
        raise ValueError(f"level must be a number strictly between 0 and 1, such as 0.9, not {level!r}.")
    nodes = _find_absent_nodes(engine, data, is_discrete=False)
    labels = pd.MultiIndex.from_product([make_index(engine.network.dag.get_names(nodes)), ["lower", "upper"]])
    return _map_rows(engine, data, partial(_compute_intervals, engine, nodes, float(level)), labels)


def _compute_probabilities(engine: InferenceEngine, nodes: Sequence[int], values: FloatArray) -> FloatArray:
    target_mask = np.zeros(values.shape, dtype=bool)
    target_mask[nodes] = True
    return np.vstack(list(engine.compute_expectations(values, target_mask).values()))


def _compute_intervals(engine: InferenceEngine, nodes: Sequence[int], level: float, values: FloatArray) -> FloatArray:
    statistic = build_quantile_statistic(np.array([1 - level, 1 + level]) / 2)
    return np.vstack([engine.compute_statistic(values, v, statistic) for v in nodes])


def _find_absent_nodes(engine: InferenceEngine, data: Any, is_discrete: bool) -> list[int]:
    available_columns, encodings = set(get_column_names(data)), engine.network.design.encodings
    nodes = [v for v, encoding in enumerate(encodings) if encoding.is_discrete == is_discrete]
    if absent_nodes := [v for v in nodes if encodings[v].name not in available_columns]:
        return absent_nodes
    kind, other_method = ("discrete", "predict_interval") if is_discrete else ("continuous", "predict_probability")
    if not nodes:
        raise DataError(f"The network has no {kind} variable. Use {other_method}.")
    raise DataError(
        f"data has a column for every {kind} variable: {format_names(engine.network.dag.get_names(nodes))}. Drop the "
        f"columns to predict, or use {other_method} for the other variables."
    )


def _check_distinct(labels: list[str]) -> list[str]:
    if repeated_labels := [label for label, count in Counter(labels).items() if count > 1]:
        raise LCIError(
            f"Several result columns would be named {format_names(repeated_labels)}. Rename a variable or a state."
        )
    return labels


def _map_rows(engine: InferenceEngine, data: Any, compute: Callable[[FloatArray], FloatArray], labels: pd.Index) -> Any:
    """Return ``compute`` of the values of ``data``, in the library of ``data`` and with the columns ``labels``."""
    nodes, available_columns = engine.network.dag.nodes, set(get_column_names(data))
    observed_nodes = [v for v, node in enumerate(nodes) if node in available_columns]
    dataset = Dataset(data, [nodes[v] for v in observed_nodes])
    result = dataset.map_rows(
        partial(_map_frame, engine, observed_nodes, compute, labels), dict.fromkeys(labels, float)
    )
    if isinstance(data, pd.DataFrame) or not isinstance(result, pd.DataFrame):
        return result
    names = [f"{label[0]}_{label[1]}" if isinstance(label, tuple) else label for label in labels]
    columns = dict(zip(_check_distinct(names), result.to_numpy().T, strict=True))
    return nw.from_dict(columns, backend=nw.get_native_namespace(data)).to_native()


def _map_frame(
    engine: InferenceEngine,
    observed_nodes: Sequence[int],
    compute: Callable[[FloatArray], FloatArray],
    labels: pd.Index,
    frame: pd.DataFrame,
) -> pd.DataFrame:
    states, results = engine.network.states, np.empty((len(labels), len(frame)))
    for rows in iter_row_slices(len(frame), len(states)):
        chunk = frame.iloc[rows]
        values = np.full((len(states), len(chunk)), np.nan)
        values[observed_nodes] = to_value_matrix(chunk, [states[v] for v in observed_nodes])
        engine.check_evidence(values)
        results[:, rows] = compute(values)
    return pd.DataFrame(results.T, frame.index, labels, copy=False)


def _predict_frame(
    nodes: Sequence[Node],
    absent_dtypes: Mapping[Node, Any],
    impute_missing: Callable[[pd.DataFrame], ImputedValues],
    frame: pd.DataFrame,
) -> pd.DataFrame:
    column_by_node = dict(frame.reset_index(drop=True).items())
    missing_column = pd.Series(np.full(len(frame), np.nan))
    full_frame = pd.concat([column_by_node.get(node, missing_column) for node in nodes], axis=1)
    imputed_values = impute_missing(full_frame.set_axis(make_index(nodes), axis=1).set_axis(frame.index))
    predictions = [
        pd.Series(imputed_values[v][1] if imputed_values else [], dtype=absent_dtypes[node])
        for v, node in enumerate(nodes)
        if node in absent_dtypes
    ]
    return pd.concat(predictions, axis=1).set_axis(make_index(absent_dtypes), axis=1).set_axis(frame.index)
