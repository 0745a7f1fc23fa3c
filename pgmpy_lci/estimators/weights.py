"""The interpretation of ``sample_weight``: frequency weights, sampling weights, or integers that could be either."""

from collections.abc import Sequence
from typing import Any, Literal

from pgmpy_lci.data.counts import Counts
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.frequency_tables import is_plausible_tabulation
from pgmpy_lci.errors import DataError

type WeightType = Literal["frequency", "sampling"] | None


def apply_weight_type(dataset: Dataset, weight_type: Any) -> tuple[Dataset, bool]:
    """Return the dataset to fit, and whether its weights are integers other than 0 and 1 with no ``weight_type``.

    Such weights are fitted unscaled, as frequency weights are.
    """
    if not (weight_type is None or (isinstance(weight_type, str) and weight_type in ("frequency", "sampling"))):
        raise ValueError(f"weight_type must be 'frequency', 'sampling' or None, not {weight_type!r}.")
    if not dataset.has_weights:
        return dataset, False
    if weight_type != "sampling":
        are_integers, are_ones = dataset.classify_weights()
        if are_integers:
            return dataset, weight_type is None and not are_ones
        if weight_type == "frequency":
            raise DataError(
                "weight_type='frequency' requires each sample_weight to be an integer row count, at most 2**53. Round "
                "the weights, or pass weight_type='sampling'."
            )
    return dataset.with_sampling_weights(), False


def is_frequency_table(dataset: Dataset, states: Sequence[Any]) -> bool:
    """Return True if every column of ``dataset`` has ``states``, and its rows are a plausible tabulation."""
    if any(column_states is None for column_states in states):
        return False
    unique_rows = Counts.from_dataset(dataset, dict(zip(dataset.columns, states, strict=True)))
    return len(unique_rows.weights) == dataset.count_observed_rows() and is_plausible_tabulation(unique_rows)


def describe_weights(dataset: Dataset) -> list[str]:
    """Return a list with a note on how the weights of ``dataset`` are interpreted. It is empty if there are none."""
    if dataset.has_sampling_weights:
        return ["The weights are read as sampling weights (weight_type='sampling'), and scaled to a mean of 1."]
    frequency_note = "The weights are read as frequency weights (weight_type='frequency'): each is a row count."
    return [frequency_note] * dataset.has_weights


def build_ambiguous_weights_error(feature: str, estimator: object) -> DataError:
    """Return the error for a ``feature`` that depends on the sample size, where the weights leave that undefined."""
    estimator_name = type(estimator).__name__
    return DataError(
        f"{feature} depends on the sample size, which is ambiguous: sample_weight contains integers, and the "
        "model's columns are not a frequency table (all columns discrete, all rows distinct, and either few "
        "empty cells or many counts of 1). Fit with "
        f"{estimator_name}(weight_type='sampling') for survey weights, or "
        f"{estimator_name}(weight_type='frequency') if each weight is a count of identical rows."
    )
