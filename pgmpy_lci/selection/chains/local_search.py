"""Heuristic chain search for any number of variables, by population annealing over iterated local search."""

import numpy as np

from pgmpy_lci.data.moments import compute_triangular_factor
from pgmpy_lci.jit.population_annealing import Stage, anneal_population, clone_state
from pgmpy_lci.selection.chains.kernels import ChainState, create_workspace, run_iterated_local_search
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore

_STAGE_COUNT = 10
_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE = 2, 0.3  # in units of the BIC penalty for one parameter
_SELECTION_FRACTION = 0.3  # of the inverse temperature; selection is weak because there are few replicas
_ITERATIONS_PER_REPLICA = 100
_MAX_REPLICAS = 16
_ITERATIONS_PER_PAIR = 4  # per pair of variables, subject to one of the next two limits
_MAX_OPERATIONS = 1.6e8  # with a triangular factor, an iteration costs a few times node_count³ operations
_MAX_SCORE_EVALUATIONS = 1.6e5  # without one, an iteration costs node_count² score evaluations


def search_chain_locally(
    compiled_score: CompiledScore, initial_layers: list[list[int]], effort: float, rng: np.random.Generator
) -> tuple[list[list[int]], float]:
    """Search from ``initial_layers``, and return the layers and the score of the best chain visited.

    If ``effort`` is 0, the search is a single run of hill climbing.
    """
    initial_state = _build_chain_state(compiled_score, initial_layers)
    has_factor = len(initial_state.triangular_factor) > 0
    total_iteration_count = int(effort * _compute_iteration_budget(compiled_score, has_factor))
    replica_count = 1
    if total_iteration_count >= 2 * _STAGE_COUNT:
        # An even replica count balances the load on two threads.
        replica_pair_count = max(1, total_iteration_count // (2 * _ITERATIONS_PER_REPLICA))
        replica_count = min(2 * replica_pair_count, _MAX_REPLICAS)
    stage_iteration_count = total_iteration_count // replica_count // _STAGE_COUNT
    stage_count = _STAGE_COUNT if stage_iteration_count else 1
    temperatures = np.geomspace(_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE, stage_count) * compiled_score.temperature_unit

    workspaces = [create_workspace(compiled_score.node_count, rng) for _ in range(replica_count)]
    population, trials, best_states = ([clone_state(initial_state) for _ in workspaces] for _ in range(3))

    def advance_population(states: list[ChainState], temperature: float) -> None:
        replica_slots = zip(workspaces, states, trials, best_states, strict=True)
        compiled_score.run_kernel(
            run_iterated_local_search,
            [(*replica_slot, max(stage_iteration_count, 1), temperature) for replica_slot in replica_slots],
        )

    stages = [Stage(temperature, _SELECTION_FRACTION / temperature) for temperature in temperatures]
    anneal_population(population, replica_count, stages, advance_population, _get_total_score, rng, "Chain search")
    best_state = max(best_states, key=_get_total_score)
    layers = np.split(best_state.order, np.flatnonzero(best_state.is_layer_start)[1:])
    return [sorted(layer.tolist()) for layer in layers], _get_total_score(best_state)


def _build_chain_state(compiled_score: CompiledScore, layers: list[list[int]]) -> ChainState:
    order = np.array([v for layer in layers for v in layer])
    is_layer_start = np.array([i == 0 for layer in layers for i in range(len(layer))], dtype=np.int64)
    factor_by_node = np.zeros((0, compiled_score.node_count))
    # The triangular factor can't determine which families have enough complete rows.
    is_complete = not compiled_score.scorer.observed_row_bits.shape[1]
    correlation_factor = compiled_score.correlation_factor
    if correlation_factor is not None and is_complete:
        factor_by_position = compute_triangular_factor(correlation_factor[:, order])[: len(correlation_factor)]
        factor_by_node = np.ascontiguousarray(factor_by_position[:, np.argsort(order)])
    return ChainState(order, is_layer_start, factor_by_node, total_score=np.full(1, -np.inf))


def _compute_iteration_budget(compiled_score: CompiledScore, has_factor: bool) -> float:
    """Return the total iteration count of a search. It depends on the problem size, never on elapsed time."""
    node_count = compiled_score.node_count
    target_count = _ITERATIONS_PER_PAIR * node_count**2
    if has_factor:
        return min(target_count, _MAX_OPERATIONS / node_count**3)
    return min(target_count, _MAX_SCORE_EVALUATIONS / node_count**2) * compiled_score.step_multiplier


def _get_total_score(state: ChainState) -> float:
    return float(state.total_score[0])
