"""Cross-validation splits, and fits for scoring held-out rows.

Each CPT is smoothed with an equivalent sample size of 1, so that no state has probability 0. Variances are unbiased.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, KFold, check_cv

from pgmpy_lci._types import States
from pgmpy_lci.data.counts import Counts
from pgmpy_lci.data.dataset import Dataset
from pgmpy_lci.data.missing_patterns import count_patterns
from pgmpy_lci.errors import DataError, format_names
from pgmpy_lci.likelihoods.base import Fit, FittedNetwork, Likelihood
from pgmpy_lci.likelihoods.fitting import fit_dag
from pgmpy_lci.structure.dag import Dag

_EQUIVALENT_SAMPLE_SIZE = 1


def fit_smoothed(likelihood: Likelihood[Any], dag: Dag, states: States) -> Fit:
    """Return a fit of ``dag`` with smoothed CPTs and unbiased variances, for scoring held-out rows.

    ``states`` declares the states of discrete variables, some of which may not occur in the rows of ``likelihood``.
    """
    smoothed_likelihood = likelihood.with_prior(_EQUIVALENT_SAMPLE_SIZE).with_declared_states(states, {})
    return fit_dag(smoothed_likelihood, dag).with_unbiased_variances()


def get_declared_states(likelihood: Likelihood[Any]) -> States:
    """Return the observed and declared states of each discrete variable, by name."""
    return likelihood.with_declared_states({}, {}).to_grouped_statistics().counts.states_by_name


def count_observed_rows(dataset: Dataset) -> float:
    """Return the number of rows with at least one observed value."""
    patterns, counts = count_patterns(dataset)
    return float(counts @ patterns.any(axis=1))


def mask_unknown_states(dataset: Dataset, model_fit: FittedNetwork) -> Dataset:
    """Return ``dataset`` with the states that ``model_fit`` lacks replaced by missing values, and warn if any."""
    known_states = {
        name: node_states
        for name, node_states in zip(dataset.columns, model_fit.states, strict=True)
        if node_states is not None
    }
    if not known_states:
        return dataset
    counts = Counts.from_dataset(dataset.select_columns(list(known_states)), known_states)
    unknown_by_column = {}
    for name, column_states in zip(known_states, counts.states, strict=True):
        if unknown_states := [state for state in column_states if state not in known_states[name]]:
            unknown_by_column[name] = unknown_states
    if not unknown_by_column:
        return dataset
    description = "; ".join(f"{format_names(states)} in {name!r}" for name, states in unknown_by_column.items())
    warnings.warn(
        f"These states were neither seen nor declared in the fit, and are treated as missing values: {description}.",
        stacklevel=4,
    )
    return dataset.mask_values(unknown_by_column)


def split_folds(dataset: Dataset, cv: Any, groups: Any, random_state: Any) -> Iterator[tuple[Any, Any]]:
    """Return an iterator over pairs of training and test frames.

    ``cv`` is a number of shuffled folds, a splitter or a list of splits.
    """
    frame = dataset.frame
    if groups is not None and not isinstance(frame, pd.DataFrame):
        raise DataError("groups can't select the rows of a Dask DataFrame. Call data.compute(), or omit groups.")
    if groups is not None and isinstance(cv, list):
        raise ValueError("groups has no effect when cv is a list of splits. Pass a splitter as cv, or omit groups.")
    if isinstance(cv, int | np.integer):
        if cv < 2:
            raise ValueError(f"cv must be at least 2 folds, not {cv!r}.")
        is_seed = isinstance(random_state, int | np.integer)
        seed = random_state if is_seed else int(np.random.default_rng(random_state).integers(2**32))
        if not isinstance(frame, pd.DataFrame):
            return _split_dask_folds(frame, int(cv), int(seed))
        cv = (KFold if groups is None else GroupKFold)(cv, shuffle=True, random_state=seed)
    elif not isinstance(frame, pd.DataFrame):
        raise DataError("A splitter can't select the rows of a Dask DataFrame. Pass cv as a number of folds.")
    splits = list(check_cv(cv).split(frame, groups=groups))
    if not splits:
        raise ValueError("cv yields no splits. Pass a number of folds, or at least one (train, test) split.")
    return ((frame.iloc[train_indices], frame.iloc[test_indices]) for train_indices, test_indices in splits)


def _split_dask_folds(frame: Any, fold_count: int, seed: int) -> Iterator[tuple[Any, Any]]:
    import dask.dataframe as dd

    folds = frame.random_split([1 / fold_count] * fold_count, random_state=seed)
    return ((dd.concat([*folds[:k], *folds[k + 1 :]]), test_fold) for k, test_fold in enumerate(folds))
