"""The score and the constraints of one search, converted to the arrays that the kernels read."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from math import log
from typing import Any

import numpy as np

from pgmpy_lci._types import BoolArray, FloatArray, IntArray
from pgmpy_lci.jit.bitsets import pack_mask
from pgmpy_lci.jit.indexed_bitsets import make_empty_set, pack_rows
from pgmpy_lci.jit.loading import load_callback
from pgmpy_lci.jit.threads import MAX_BRIEF_COST, KernelPool
from pgmpy_lci.likelihoods.level_basis import LevelBasis
from pgmpy_lci.selection.constraints import Constraints
from pgmpy_lci.selection.edits import SourceGraph
from pgmpy_lci.selection.scoring.kernel_inputs import GAUSSIAN, FamilyLimits, build_callback_inputs
from pgmpy_lci.selection.scoring.local_score import MAX_FEASIBLE_LOSS_FRACTION, Scorer, score_families
from pgmpy_lci.selection.scoring.scores import CallbackScore, KernelScore
from pgmpy_lci.structure.dag import Dag

_CALLBACK_TYPE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64)

_VIOLATION_PENALTY_PER_ROW = 1e6  # exceeds any possible log-likelihood gain per row
_EDIT_PENALTY_FRACTION = 0.25
_MIN_PENALTY_ROWS = 100  # lower bound on the row count in the violation penalty
_DEFAULT_CACHE_BITS, _CACHE_BITS_PER_NODE = 20, 9  # 16 MB, and more for over 2,000 nodes


class CompiledScore:
    """The local scores of one search, as kernels evaluate them: one ``Scorer`` per thread, all sharing one cache.

    If the data of ``score`` have missing values, each node is scored on the rows that observe it, and ``constraints``
    allow only closed forms. If missing values were imputed, ``observed_mask`` marks the observed values of the original
    rows, and ``singular_sets`` lists the sets of variables that are linearly dependent on those rows. Edits to the
    graph ``source`` can be penalized with :meth:`apply_edit_penalty`.

    ``step_multiplier`` scales the step count of a search. ``correlation_factor`` is ``None`` unless the data are
    complete and Gaussian. ``family_data`` holds the first thread's data for each family score of ``inputs``.
    """

    def __init__(
        self,
        score: KernelScore | CallbackScore,
        constraints: Constraints,
        pool: KernelPool,
        observed_mask: BoolArray | None = None,
        singular_sets: Sequence[Sequence[int]] = (),
        source: SourceGraph | None = None,
    ) -> None:
        self.constraints, self.pool = constraints, pool
        self.node_count = node_count = len(score.columns)
        self._callback_errors: list[BaseException] = []
        weighted_row_count = float(score.weighted_row_count)
        if isinstance(score, CallbackScore):
            inputs = build_callback_inputs(node_count, weighted_row_count)
            parameter_penalty, edge_penalty, thread_count = 0.0, 0.0, 1
        else:
            inputs = score.build_kernel_inputs()
            parameter_penalty, edge_penalty = score.penalty_per_parameter, score.penalty_per_edge
            thread_count = pool.thread_count
        if inputs.score_type == GAUSSIAN:
            parameter_penalty, edge_penalty = parameter_penalty + edge_penalty, 0.0
        self.has_missing_values = score.has_missing_values
        self.step_multiplier = inputs.step_multiplier
        self.correlation_factor = inputs.correlation_factor
        self.inputs = inputs

        violation_penalty = _VIOLATION_PENALTY_PER_ROW * max(weighted_row_count, _MIN_PENALTY_ROWS)
        # A contingency table need not be computed if its penalty alone exceeds the magnitude of the total score with no
        # edges between discrete nodes, unless its edges may be forced. In a chain without such edges, all discrete
        # nodes are parents of the continuous ones.
        family_count = 1 + node_count - len(inputs.cardinalities)
        baseline_loss = (
            weighted_row_count * np.log(inputs.cardinalities).sum()
            + (parameter_penalty + edge_penalty) * sum(inputs.cardinalities) * family_count
        )
        may_force_edges = constraints.knowledge.required_edges or source is not None
        prune_threshold = MAX_FEASIBLE_LOSS_FRACTION * violation_penalty if may_force_edges else baseline_loss
        if constraints.knowledge:
            forbidden_parents = pack_mask(constraints.forbidden_mask)
        else:
            forbidden_parents = np.tile(make_empty_set(node_count), (node_count, 1))
        if observed_mask is None:
            observed_row_bits = np.zeros((node_count, 0), dtype=np.int64)
        else:
            observed_row_bits = pack_mask(observed_mask.T)
        cache_bits = min(node_count + 6, max(_DEFAULT_CACHE_BITS, node_count.bit_length() + _CACHE_BITS_PER_NODE))
        max_indegree = min(constraints.max_indegree, node_count - 1)
        shared_fields: dict[str, Any] = {
            "weighted_row_count": weighted_row_count,
            "penalty_per_parameter": float(parameter_penalty),
            "penalty_per_edge": float(edge_penalty),
            "violation_penalty": float(violation_penalty),
            "max_indegree": max_indegree,
            "has_edge_constraints": bool(constraints.knowledge),
            "forbidden_parents": forbidden_parents,
            "required_parents": pack_rows(constraints.knowledge.build_required_dag().parents, node_count),
            "observed_row_bits": observed_row_bits,
            "singular_sets": pack_rows(singular_sets, node_count),
            "edit_penalty": np.zeros(1),
            "source_parents": pack_rows(source.retained_parents if source else [], node_count),
            "reversed_parents": pack_rows(source.reversed_parents if source else [], node_count),
            "cache": np.zeros((1 << cache_bits, 2), dtype=np.uint64),
            "stop_flag": pool.stop_flag,
            "row_subset_by_node": inputs.row_subset_by_node.astype(np.int64),
            "subset_row_counts": inputs.subset_row_counts,
            "cardinalities": np.array(inputs.cardinalities, dtype=np.int64),
        }
        self.scorers = [
            Scorer(
                **shared_fields,
                family_scores=np.zeros((node_count, 2), dtype=np.int64),
                family=np.zeros(node_count + 1, dtype=np.int64),
            )
            for _ in range(thread_count)
        ]
        limits = FamilyLimits(max_indegree + 1, constraints.max_design_column_count, prune_threshold)
        # The scorers hold only the addresses of these objects.
        self._data_by_thread = [
            [family_score.create_data(limits) for family_score in inputs.family_scores] for _ in self.scorers
        ]
        self.family_data: list[Any] = self._data_by_thread[0]
        for scorer, thread_data in zip(self.scorers, self._data_by_thread, strict=True):
            for (nodes, callback, _), data in zip(inputs.family_scores, thread_data, strict=True):
                scorer.family_scores[nodes] = load_callback(callback, (scorer, data, 0)), data.address
        if isinstance(score, CallbackScore):
            self.scorer.family_scores[:] = self._create_callback(score), self.scorer.family.ctypes.data

    @property
    def scorer(self) -> Scorer:
        """The first thread's scorer, for access to the shared fields."""
        return self.scorers[0]

    @property
    def temperature_unit(self) -> float:
        """The BIC penalty for one parameter, plus a fraction of the edit penalty."""
        edit_penalty = float(self.scorer.edit_penalty[0])
        return log(max(self.scorer.weighted_row_count, 8)) / 2 + _EDIT_PENALTY_FRACTION * edit_penalty

    @contextmanager
    def apply_edit_penalty(self, edit_penalty: float) -> Iterator[None]:
        """Penalize each edit to the source graph by ``edit_penalty`` for the duration of the context."""
        self.scorer.edit_penalty[0] = edit_penalty
        try:
            yield
        finally:
            self.scorer.edit_penalty[0] = 0

    def compute_residual_correlation_factor(self) -> FloatArray:
        """Return a triangular R such that RᵀR is the residual covariance of the standardized continuous columns.

        The residuals are those of the regression on all discrete columns. The score must be a mixed one.
        """
        groups = self.inputs.grouped_statistics
        assert groups is not None
        basis = LevelBasis(groups.counts.codes, groups.counts.cardinalities, groups.weights)
        _, residual_factor, explained_norms = basis.regress_columns(groups.means, groups.scatter_rows)
        return residual_factor[1:, 1:] / np.hypot(np.linalg.norm(residual_factor[1:, 1:], axis=0), explained_norms)

    def run_kernel(self, kernel: Any, argument_tuples: Sequence[tuple[Any, ...]], is_brief: bool = False) -> None:
        """Call ``kernel`` on each of ``argument_tuples``, with the thread's scorer prepended as the first argument."""
        thread_count = len(self.scorers)
        worker_batches = []
        for i, scorer in enumerate(self.scorers):
            worker_batches.append([(scorer, *arguments) for arguments in argument_tuples[i::thread_count]])
        self.pool.run_batches(kernel, worker_batches, is_brief)
        if self._callback_errors:
            raise self._callback_errors[0]

    def compute_local_scores(
        self, nodes: IntArray, parents: IntArray, extra_parents: Sequence[int] = (-1,)
    ) -> FloatArray:
        """Return the score of each ``nodes[i]`` given the bitset ``parents[i]`` plus each of ``extra_parents`` in turn.

        The result has shape (nodes, extra parents). An extra parent of −1 adds no parent.
        """
        local_scores = np.zeros((len(nodes), len(extra_parents)))
        extra_parent_array = np.array(extra_parents, dtype=np.int64)
        chunk_size = len(nodes) // len(self.scorers) + 1
        chunks = [slice(start, start + chunk_size) for start in range(0, len(nodes), chunk_size)]
        argument_tuples = [(nodes[chunk], parents[chunk], extra_parent_array, local_scores[chunk]) for chunk in chunks]
        self.run_kernel(
            score_families, argument_tuples, local_scores.size * self.inputs.max_family_cost <= MAX_BRIEF_COST
        )
        return local_scores

    def compute_node_scores(self, dag: Dag) -> FloatArray:
        """Return the local score of each node of ``dag``, with shape (nodes,)."""
        return self.compute_local_scores(np.arange(self.node_count), pack_rows(dag.parents, self.node_count))[:, 0]

    def _create_callback(self, score: CallbackScore) -> int:
        """Return the address of a family score that calls ``score``. Its data are the array ``Scorer.family``."""
        compute_cached_score = cache(lambda family: score.compute_local_score(family[-1], list(family[:-1])))

        def score_family(scorer_address: int, family: Any, family_size: int) -> float:
            try:
                return compute_cached_score(tuple(family[:family_size]))
            except BaseException as error:  # it can't propagate through the kernel, so run_kernel raises it
                self._callback_errors.append(error)
                self.pool.stop_flag[0] = 1
                return 0.0

        self._callback_reference = _CALLBACK_TYPE(score_family)
        return ctypes.cast(self._callback_reference, ctypes.c_void_p).value or 0
