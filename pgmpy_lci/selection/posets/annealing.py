"""Heuristic poset search on any number of variables, by population annealing over ruin-and-recreate steps."""

from collections.abc import Sequence

import numpy as np

from pgmpy_lci._types import BoolArray, IntArray
from pgmpy_lci.jit.bitsets import count_total_bits, unpack_rows
from pgmpy_lci.jit.indexed_bitsets import pack_rows, to_plain_bitsets
from pgmpy_lci.jit.population_annealing import anneal_population, build_cooling_schedule, clone_state
from pgmpy_lci.selection.association import MAX_NEAREST_COUNT, find_nearest_given_parents
from pgmpy_lci.selection.posets.kernels import Poset, allocate_scratch, run_annealing_steps
from pgmpy_lci.selection.scoring.compiled_score import CompiledScore
from pgmpy_lci.structure.dag import Dag

_NEAREST_COUNT = 14  # candidate neighbors of each node, except in the final descent
_STAGE_COUNT = 20
_MAX_DESCENT_PASSES = 50  # passes over all nodes in one descent

# In large graphs, a node's true ancestors and descendants are often not its marginally nearest nodes. Refreshing the
# nearest nodes given each node's parents gains more than additional steps would.
_STAGES_PER_REFRESH, _PASSES_AFTER_REFRESH, _STEP_FRACTION_WITH_REFRESH = 7, 2, 0.3

_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE = 3, 0.3  # in units of the BIC penalty for one parameter
# In larger graphs the parts of a poset improve independently, so resampling entire replicas gains little.
_MAX_SMALL_GRAPH_NODES = 64
_SMALL_GRAPH_REPLICA_COUNT, _LARGE_GRAPH_REPLICA_COUNT = 16, 2
# A start is dropped if it scores worse than a descent from the first start and has this many times its edges.
_MAX_START_EDGE_RATIO = 4
# For each short run: its fraction of the steps, and the number of replicas that must have reached the same best score
# by its end for the search to stop early.
_SHORT_RUNS = ((1 / 128, 5), (1 / 32, 5), (1 / 16, 4), (1 / 16, 3))
_BRIEF_RUN_FRACTION = 1 / 12  # relative to the step count of a full search
_MIN_SHORT_RUN_STEPS = 4
_SCORE_TOLERANCE = 1e-5

# Steps per node, tuned so that the benchmark datasets reach their best known scores.
_MIN_STEPS_PER_NODE = 20
# Steps are cheap on tiny graphs. Above that size, these extra steps decay with the squared node count.
_TINY_GRAPH_STEPS_PER_NODE, _MAX_TINY_GRAPH_NODES = 700, 13
_MAX_STEPS_PER_SQUARED_INDEGREE, _PAIRS_PER_STEP = 22, 45  # dense posets have many local maxima
_LARGE_GRAPH_STEPS_PER_SQUARED_INDEGREE = 6
# The larger of these two limits bounds the estimated cost of all steps.
_MAX_MICROSECONDS, _MAX_MICROSECONDS_PER_NODE = 1.6e7, 1.6e5


def anneal_poset(
    compiled_score: CompiledScore,
    nearest_nodes: IntArray,
    start_dags: Sequence[Dag],
    effort: float,
    rng: np.random.Generator,
) -> list[tuple[int, ...]]:
    """Anneal from the posets ``start_dags``, and return each node's parents in the best poset found."""
    is_small_graph = compiled_score.node_count <= _MAX_SMALL_GRAPH_NODES
    replica_count = _SMALL_GRAPH_REPLICA_COUNT if is_small_graph else _LARGE_GRAPH_REPLICA_COUNT
    start_posets = [_build_poset(compiled_score, dag) for dag in start_dags]
    slot_count = max(replica_count, len(start_dags))
    replica_slots = _ReplicaSlots(compiled_score, nearest_nodes, start_posets[0], slot_count, rng)
    # A start that is both much denser and worse would dominate the run time with no benefit.
    if not is_small_graph:
        replica_slots.run_descent(start_posets[:1])
        baseline_poset = start_posets[0]
        max_edge_count = _MAX_START_EDGE_RATIO * _count_edges(start_posets[0]) + compiled_score.node_count
        start_posets = [
            start_poset
            for start_poset in start_posets
            if _compute_total_score(start_poset) > _compute_total_score(baseline_poset)
            or _count_edges(start_poset) < max_edge_count
        ]
    population = [clone_state(start_posets[i % len(start_posets)]) for i in range(len(replica_slots.best_posets))]
    # Replicas that share an optimized start tend to stay at its local maximum, so their agreement alone is no evidence
    # of convergence. Those from the sparsest start build their posets independently, each from its own random stream.
    start_edge_counts = np.array(list(map(_count_edges, population)))
    independent_mask = start_edge_counts == start_edge_counts.min()
    replica_slots.run_descent(population)

    def compute_steps_per_replica(states: Sequence[Poset]) -> float:
        step_count = _compute_step_count(max(states, key=_compute_total_score))
        return step_count * effort * compiled_score.step_multiplier / replica_count

    def advance_population(states: list[Poset], temperature: float) -> None:
        if compiled_score.node_count > MAX_NEAREST_COUNT and temperature in temperatures[::_STAGES_PER_REFRESH]:
            replica_slots.refresh_nearest_nodes(states)
        step_count = int(remaining_fraction * compute_steps_per_replica(states) / _STAGE_COUNT) + 1
        replica_slots.run(states, step_count, temperature, temperature)

    relative_temperatures = np.geomspace(_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE, _STAGE_COUNT)
    temperatures = (relative_temperatures * compiled_score.temperature_unit).tolist()
    remaining_fraction = 1.0
    for step_fraction, min_replica_count in _SHORT_RUNS if is_small_graph else ():
        step_count = int(step_fraction * compute_steps_per_replica(population)) + _MIN_SHORT_RUN_STEPS
        replica_slots.run(population, step_count, temperatures[0], temperatures[-1])
        if replica_slots.has_converged(min_replica_count, independent_mask):
            break
        remaining_fraction -= step_fraction
    else:
        stages = build_cooling_schedule(temperatures)
        anneal_population(
            population, replica_count, stages, advance_population, _compute_total_score, rng, "LCI search"
        )
    if compiled_score.node_count > MAX_NEAREST_COUNT:
        replica_slots.refresh_nearest_nodes([clone_state(replica_slots.best_poset)])
    else:
        replica_slots.run_descent([clone_state(replica_slots.best_poset)], MAX_NEAREST_COUNT)
    # The kernel records a state only after an accepted move, so it can miss a start that is already a local maximum.
    best_poset = max([replica_slots.best_poset, *start_posets], key=_compute_total_score)
    return unpack_rows(to_plain_bitsets(best_poset.ancestors))


def anneal_posets_briefly(
    compiled_score: CompiledScore, nearest_nodes: IntArray, start_dags: Sequence[Dag], rng: np.random.Generator
) -> list[list[tuple[int, ...]]]:
    """Run one short annealing from each of ``start_dags``, which should already score well.

    Return, for each run, each node's parents in the best poset found.
    """
    states = [_build_poset(compiled_score, dag) for dag in start_dags]
    replica_slots = _ReplicaSlots(compiled_score, nearest_nodes, states[0], len(states), rng)
    temperature_unit = compiled_score.temperature_unit
    step_count = int(_BRIEF_RUN_FRACTION * _compute_step_count(states[0]) * compiled_score.step_multiplier)
    step_count += _MIN_SHORT_RUN_STEPS
    replica_slots.run_descent(states)
    replica_slots.run(
        states, step_count, _INITIAL_TEMPERATURE * temperature_unit / 2, _FINAL_TEMPERATURE * temperature_unit
    )
    replica_slots.run_descent([clone_state(best_poset) for best_poset in replica_slots.best_posets])
    return [unpack_rows(to_plain_bitsets(best_poset.ancestors)) for best_poset in replica_slots.best_posets]


class _ReplicaSlots:
    """The slots in which replicas run. Each has its own random stream and records the best poset that it visited."""

    def __init__(
        self,
        compiled_score: CompiledScore,
        nearest_nodes: IntArray,
        start_poset: Poset,
        slot_count: int,
        rng: np.random.Generator,
    ) -> None:
        self._compiled_score = compiled_score
        self._marginal_nearest_nodes = nearest_nodes
        self._nearest_nodes = nearest_nodes.copy()
        self._scratch_buffers = [allocate_scratch(self._nearest_nodes, rng) for _ in range(slot_count)]
        self._trial_posets, self.best_posets = ([clone_state(start_poset) for _ in range(slot_count)] for _ in range(2))

    @property
    def best_poset(self) -> Poset:
        return max(self.best_posets, key=_compute_total_score)

    def has_converged(self, min_replica_count: int, independent_mask: BoolArray) -> bool:
        """Return True if ``min_replica_count`` replicas reached the best score, and one is in ``independent_mask``."""
        total_scores = np.array(list(map(_compute_total_score, self.best_posets)))
        best_mask = total_scores > total_scores.max() - _SCORE_TOLERANCE
        return bool(best_mask.sum() >= min_replica_count and best_mask[independent_mask].any())

    def run(
        self, states: Sequence[Poset], step_count: int, initial_temperature: float, final_temperature: float
    ) -> None:
        """Anneal ``states`` in place, cooling geometrically from ``initial_temperature`` to ``final_temperature``."""
        cooling_factor = (final_temperature / initial_temperature) ** (1 / step_count)
        self._run_kernel(states, _NEAREST_COUNT, step_count, initial_temperature, cooling_factor, 0)

    def run_descent(
        self, states: Sequence[Poset], nearest_count: int = _NEAREST_COUNT, max_passes: int = _MAX_DESCENT_PASSES
    ) -> None:
        """Improve ``states`` in place by greedily reinserting all nodes, up to ``max_passes`` times."""
        self._run_kernel(states, nearest_count, 1, 0.0, 1.0, max_passes)

    def refresh_nearest_nodes(self, states: Sequence[Poset]) -> None:
        """Interleave the marginally nearest nodes with the nearest given the best state's parents, then descend."""
        self._nearest_nodes[:, : 2 * _NEAREST_COUNT : 2] = self._marginal_nearest_nodes[:, :_NEAREST_COUNT]
        self._nearest_nodes[:, 1 : 2 * _NEAREST_COUNT : 2] = find_nearest_given_parents(
            self._compiled_score, max(states, key=_compute_total_score).ancestors, _NEAREST_COUNT
        )
        self.run_descent(states, 2 * _NEAREST_COUNT, _PASSES_AFTER_REFRESH)

    def _run_kernel(self, states: Sequence[Poset], nearest_count: int, *kernel_parameters: float) -> None:
        slot_arguments = zip(self._scratch_buffers, states, self._trial_posets, self.best_posets, strict=False)
        nearest_count = min(nearest_count, self._nearest_nodes.shape[1])
        argument_tuples = [(*arguments, nearest_count, *kernel_parameters) for arguments in slot_arguments]
        self._compiled_score.run_kernel(run_annealing_steps, argument_tuples)


def _build_poset(compiled_score: CompiledScore, dag: Dag) -> Poset:
    ancestors = pack_rows(dag.parents, compiled_score.node_count)
    descendants = pack_rows(dag.children, compiled_score.node_count)
    return Poset(ancestors, descendants, compiled_score.compute_node_scores(dag).copy())


def _compute_step_count(poset: Poset) -> float:
    """Return the total step count of a search.

    Denser posets need more steps, up to a limit on their estimated cost. The result does not depend on a clock.
    """
    node_count = len(poset.scores)
    mean_indegree = _count_edges(poset) / node_count
    if node_count <= _MAX_SMALL_GRAPH_NODES:
        density_steps = min(_MAX_STEPS_PER_SQUARED_INDEGREE, node_count**2 / _PAIRS_PER_STEP) * mean_indegree**2
    else:
        density_steps = _LARGE_GRAPH_STEPS_PER_SQUARED_INDEGREE * mean_indegree**2
    tiny_graph_steps = _TINY_GRAPH_STEPS_PER_NODE * min(1, (_MAX_TINY_GRAPH_NODES / node_count) ** 2)
    target_step_count = node_count * (density_steps + _MIN_STEPS_PER_NODE + tiny_graph_steps)
    if node_count > MAX_NEAREST_COUNT:
        target_step_count *= _STEP_FRACTION_WITH_REFRESH
    max_microseconds = max(_MAX_MICROSECONDS, _MAX_MICROSECONDS_PER_NODE * node_count)
    max_step_count = max_microseconds / _estimate_step_microseconds(mean_indegree)
    return float(min(target_step_count, max_step_count))


def _estimate_step_microseconds(mean_indegree: float) -> float:
    """Return the time of one step, fitted to measurements: a constant plus the families' Cholesky factorizations."""
    return 60 + 1.3 * mean_indegree**2 + 0.2 * mean_indegree**3


def _compute_total_score(poset: Poset) -> float:
    return float(poset.scores.sum())


def _count_edges(poset: Poset) -> int:
    return count_total_bits(to_plain_bitsets(poset.ancestors))
