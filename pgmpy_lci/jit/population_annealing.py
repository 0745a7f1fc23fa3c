"""Population annealing: replicas take Metropolis steps at decreasing temperatures, and are resampled by score.

References
----------
Hukushima and Iba (2003), Population annealing and its application to a spin glass.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci._types import FloatArray
from pgmpy_lci.jit.structs import Struct


class Stage(NamedTuple):
    temperature: float
    # After the stage, a replica's expected number of copies is proportional to exp(selection_strength × score).
    selection_strength: float


def build_cooling_schedule(temperatures: Sequence[float]) -> list[Stage]:
    """Return one stage per temperature, whose resampling keeps the population in equilibrium at the next one."""
    next_temperatures = [*temperatures[1:], temperatures[-1]]
    return [
        Stage(temperature, 1 / next_temperature - 1 / temperature)
        for temperature, next_temperature in zip(temperatures, next_temperatures, strict=True)
    ]


def anneal_population[State: Struct](
    population: list[State],
    replica_count: int,
    stages: Sequence[Stage],
    advance_population: Callable[[list[State], float], None],
    get_score: Callable[[State], float],
    rng: np.random.Generator,
    description: str,
) -> None:
    """At each stage, update the replicas in place, then resample ``replica_count`` of them by ``get_score``.

    Nothing is returned: ``advance_population``, which performs the update, must record the best states that it visits.
    """
    with progress.create_bar(description, len(stages)) as progress_bar:
        for temperature, selection_strength in stages:
            advance_population(population, temperature)
            scores = np.array([get_score(state) for state in population])
            indices = _resample_indices(selection_strength * scores, replica_count, rng)
            # The indices are sorted, so only a repeated one needs a copy.
            population = [
                clone_state(population[i]) if i == previous_index else population[i]
                for previous_index, i in pairwise([-1, *indices])
            ]
            progress_bar.update()


def clone_state[State: Struct](state: State) -> State:
    """Copy a struct of arrays."""
    return type(state)(*(array.copy() for array in state.get_fields().values()))


def _resample_indices(log_weights: FloatArray, sample_count: int, rng: np.random.Generator) -> list[int]:
    """Return ``sample_count`` indices into ``log_weights``, chosen by systematic resampling.

    The cumulative weights are inverted at evenly spaced points that share one random offset.
    """
    cumulative_weights = np.exp(log_weights - log_weights.max()).cumsum()
    points = (np.arange(sample_count) + rng.random()) / sample_count
    return np.searchsorted(cumulative_weights / cumulative_weights[-1], points).tolist()
