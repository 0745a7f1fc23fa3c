"""The limits on the size of a search, which are checked before it allocates its statistics."""

from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.errors import DataError, format_names
from pgmpy_lci.selection.scoring.scores import NativeScore, Score

MAX_VARIABLES = 20_000
MAX_DUMMY_COLUMNS = 6_000
MAX_GENERALIZED_COLUMNS = 2_000  # dummy-coded; a sample of the rows with that many takes 320 MB
MAX_GENERALIZED_CHAIN_VARIABLES = 120  # a pass scores 2p² families of up to p parents; 100 variables take minutes


def check_column_count(dataset: Dataset) -> None:
    if (column_count := len(dataset.columns)) > MAX_VARIABLES:
        raise DataError(
            f"A search supports at most {MAX_VARIABLES:,} columns, not {column_count:,}. Select fewer columns."
        )


def check_generalized_chain_size(score: Score) -> None:
    if len(score.columns) > MAX_GENERALIZED_CHAIN_VARIABLES:
        raise DataError(
            f"TOCISearch with {score.name!r} supports at most {MAX_GENERALIZED_CHAIN_VARIABLES} columns, not "
            f"{len(score.columns):,}. Use LCISearch, or the score 'bic-m', or select fewer columns."
        )


def check_dummy_column_count(score: Score) -> None:
    """Raise ``DataError`` if the kernels would store the cross-products of too many dummy-coded columns.

    A mixed score stores none for the discrete variable with the most states, which ``score`` must have first.
    """
    if not isinstance(score, NativeScore):
        return
    column_counts = score.likelihood.design_column_counts
    if score.data_type == "generalized" and sum(column_counts) > MAX_GENERALIZED_COLUMNS:
        raise DataError(
            f"A search with {score.name!r} supports at most {MAX_GENERALIZED_COLUMNS:,} dummy-coded columns, not "
            f"{sum(column_counts):,}. Merge rare states, or select fewer columns."
        )
    if score.likelihood.discrete_indices and sum(column_counts[1:]) > MAX_DUMMY_COLUMNS:
        raise DataError(
            f"A search supports mixed data with at most {MAX_DUMMY_COLUMNS:,} dummy-coded columns besides those of "
            f"the discrete variable with the most states, not {sum(column_counts[1:]):,}. Merge rare states, or select "
            f"fewer columns. The variables with the most states are {format_names(score.columns[:3])}."
        )
