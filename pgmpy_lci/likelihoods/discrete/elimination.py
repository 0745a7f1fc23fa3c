"""Sum or maximize over the missing values of many discrete rows at once.

Variable elimination is compiled into one sparse matrix for each variable. Within a row, components of missing values
that no family connects never appear in the same factor, and rows that agree on a component's neighbors share its
computation.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from heapq import heapify, heappop, heappush
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from pgmpy_lci import progress
from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.data.unique_rows import find_unique_rows, sum_weights_by_group
from pgmpy_lci.errors import EstimationError, format_names
from pgmpy_lci.structure.dag import Dag

MAX_JOINT_STATES = 2**20  # of the missing values of one row that appear in one intermediate factor
MAX_CIRCUIT_TERMS = 2**26  # factor entries multiplied in one pass over all distinct rows
LOG_ZERO = -1e6  # finite, so that a row with probability 0 still has a highest-scoring completion

_TERM_COST_NS = 4
_MIN_DENSE_FRACTION = 0.1  # of nonzero entries in a row, above which a dense product is faster
_DENSE_CHUNK_ROWS = 2048
_MAX_DENSE_ENTRIES = 8192  # up to which a dense product is faster than the fixed cost of a sparse one


class _Factor(NamedTuple):
    """A factor reduced by the observed values of each of ``rows``.

    For row ``rows[i]``, an entry has the index ``offsets[i] + Σ strides[u][i] × state of u`` in the value vector. The
    stride is 0 if the row does not sum over u.
    """

    rows: IndexArray
    offsets: IndexArray
    strides: dict[int, IndexArray]

    def select_rows(self, row_mask: NDArray[Any]) -> _Factor:
        strides = {u: stride[row_mask] for u, stride in self.strides.items()}
        return _Factor(self.rows[row_mask], self.offsets[row_mask], strides)


class _EliminationStep(NamedTuple):
    """The elimination of ``variable``.

    The sparse matrix ``terms`` sums log-values into a flattened array of shape (states, entries of ``output_slice``).
    """

    variable: int
    terms: Any
    forward_matrix: Any  # ``terms``, as a dense array if it is small
    backward_matrix: Any  # the transpose of ``forward_matrix``, which shares its memory
    output_slice: slice
    output_factor: _Factor


class Circuit:
    """An arithmetic circuit for the likelihood of weighted rows, on a vector of log-values that starts with the CPTs.

    ``codes`` has shape (nodes, rows), with −1 for a missing value. The CPT of node v is included for row i only if
    ``active_mask[v, i]`` is True. The methods take ``probabilities``, the flattened entries of all CPTs.
    """

    def __init__(
        self, dag: Dag, cardinalities: Sequence[int], codes: NDArray[Any], weights: FloatArray, active_mask: BoolArray
    ):
        self._dag, self._cardinalities, self._codes, self._weights = dag, cardinalities, codes, weights
        self._steps: list[_EliminationStep] = []
        self._term_budget = MAX_CIRCUIT_TERMS
        missing_variables = np.flatnonzero(((codes < 0) & active_mask).any(axis=1)).tolist()
        order = _compute_elimination_order(dag, cardinalities, missing_variables)
        self._elimination_rank = {v: i for i, v in enumerate(order)}
        self._buckets: dict[int, list[_Factor]] = {v: [] for v in order}
        self._output_records: list[tuple[IndexArray, Any]] = [(np.zeros(0, dtype=np.intp),) * 2]
        self._value_count = 0
        for v, parents in enumerate(dag.parents):
            rows = np.flatnonzero(active_mask[v])
            offsets, strides, stride = np.full(len(rows), self._value_count), {}, 1
            for u in reversed((v, *parents)):
                states = codes[u, rows].astype(np.intp)
                offsets += states.clip(0) * stride
                if u in self._elimination_rank:
                    strides[u] = (states < 0) * stride
                stride *= cardinalities[u]
            self._value_count += stride
            self._assign_to_buckets(_Factor(rows, offsets, strides))
        self._cpt_entry_count = self._value_count
        for v in order:
            if factors := self._buckets.pop(v):  # the bucket of a variable with one state may be empty
                self._eliminate_variable(v, factors)
        self._output_weights = self._build_output_weights()
        del self._output_records

    def _record_outputs(self, rows: IndexArray, value_indices: IndexArray) -> None:
        """Record that the value at ``value_indices[i]`` is a term of the log-likelihood of row ``rows[i]``."""
        group_indices, unique_indices = pd.factorize(value_indices)
        self._output_records.append((unique_indices, sum_weights_by_group(group_indices, self._weights[rows])))

    def _build_output_weights(self) -> Any:
        """Return the total row weight of each value. The log-likelihood is its dot product with the values."""
        value_indices, weights = map(np.concatenate, zip(*self._output_records, strict=True))
        return sum_weights_by_group(value_indices, weights, self._value_count)

    @property
    def cost_ns(self) -> float:
        """The estimated cost of one forward and backward pass."""
        return _TERM_COST_NS * (self._value_count + sum(step.terms.nnz for step in self._steps))

    def compute_log_likelihood(self, probabilities: FloatArray) -> float:
        values = self._run_sum_product(probabilities)[0]
        return -np.inf if self._output_weights[values < LOG_ZERO / 2].any() else float(self._output_weights @ values)

    def compute_expectation(self, probabilities: FloatArray) -> tuple[float, FloatArray]:
        """Return the log-likelihood and the expected count of each CPT entry."""
        values, posteriors = self._run_sum_product(probabilities)
        return float(self._output_weights @ values), self._propagate_counts(self._output_weights.copy(), posteriors)

    def _propagate_counts(self, counts: FloatArray, posteriors: list[FloatArray]) -> FloatArray:
        """Backpropagate the ``counts`` of the values, and return those of the CPT entries. Overwrite both arguments."""
        for step, posterior in zip(reversed(self._steps), reversed(posteriors), strict=True):
            posterior *= counts[step.output_slice]
            counts[: step.output_slice.start] += step.backward_matrix @ posterior.ravel()
        return counts[: self._cpt_entry_count]

    def compute_count_covariance(self, probabilities: FloatArray) -> FloatArray:
        """Return the covariance of the CPT entries' counts given the observed values, of shape (entries, entries).

        It is the Hessian of the log-likelihood in the logarithms of ``probabilities``. Each output of a step is a
        log-sum-exp of products, and adds the posterior covariance of their gradients, times its own expected count.
        """
        posteriors, entry_count = self._run_sum_product(probabilities)[1], self._cpt_entry_count
        output_counts = self._output_weights.copy()
        self._propagate_counts(output_counts, [posterior.copy() for posterior in posteriors])
        gradients = sparse.eye_array(entry_count, format="csr")  # of each value so far
        covariance = np.zeros((entry_count, entry_count))
        with progress.create_bar("Observed information", len(self._steps)) as progress_bar:
            for step, posterior in zip(self._steps, posteriors, strict=True):
                product_gradients = step.terms @ gradients
                output_gradients = _build_averaging_matrix(posterior) @ product_gradients
                counts = output_counts[step.output_slice]
                # Centering would fill in the products' gradients, so subtract the squares of their means instead.
                columns = np.flatnonzero(np.bincount(product_gradients.indices, minlength=entry_count))
                step_covariance = _compute_gram_matrix(product_gradients, (posterior * counts).ravel(), columns)
                step_covariance -= _compute_gram_matrix(output_gradients, counts, columns)
                covariance[np.ix_(columns, columns)] += step_covariance
                gradients = sparse.vstack([gradients, output_gradients], format="csr")
                progress_bar.update()
        return covariance

    def find_most_probable_states(self, probabilities: FloatArray) -> IndexArray:
        """Return the codes with the missing values of each row replaced by their jointly most probable states."""
        best_states = self._run_max_product(probabilities)[1]
        return self._decode_states(lambda step_index, entries: best_states[step_index][entries])

    def _run_max_product(self, probabilities: FloatArray) -> tuple[FloatArray, list[IndexArray]]:
        """Return the log-values under maximization, and for each step the maximizing state of each output entry."""
        values, best_states = self._initialize_values(probabilities), []
        for step in self._steps:
            products = self._compute_log_products(step, values)
            values[step.output_slice] = products.max(axis=0)
            best_states.append(products.argmax(axis=0))
        return values, best_states

    def sample_states(self, probabilities: FloatArray, rng: np.random.Generator) -> IndexArray:
        """Return the codes with the missing values of each row sampled conditionally on its observed values."""
        cdfs = [posterior.cumsum(axis=0)[:-1] for posterior in self._run_sum_product(probabilities)[1]]

        def sample_variable(step_index: int, entries: IndexArray) -> IndexArray:
            return (cdfs[step_index][:, entries] < rng.random(len(entries))).sum(axis=0)

        return self._decode_states(sample_variable)

    def _decode_states(self, choose_states: Callable[[int, IndexArray], IndexArray]) -> IndexArray:
        """Return the codes with missing values assigned in reverse elimination order, each given the previous ones.

        ``choose_states`` maps a step index and indices into that step's output to states of its variable.
        """
        codes = self._codes.astype(np.intp)
        for step_index, step in reversed(list(enumerate(self._steps))):
            rows, offsets, strides = step.output_factor
            entries = offsets + sum(stride * codes[u, rows] for u, stride in strides.items())
            codes[step.variable, rows] = choose_states(step_index, entries - step.output_slice.start)
        return codes.clip(0)  # a variable with one state may have no elimination step

    def _initialize_values(self, probabilities: FloatArray) -> FloatArray:
        """Return the value vector, with the logarithms of ``probabilities`` followed by ``LOG_ZERO``."""
        values = np.full(self._value_count, LOG_ZERO)
        np.log(probabilities, out=values[: self._cpt_entry_count], where=probabilities > 0)
        return values

    def _compute_log_products(self, step: _EliminationStep, values: FloatArray) -> FloatArray:
        """Return the logarithm of the product of the factors of ``step``, of shape (states, output entries)."""
        return (step.forward_matrix @ values[: step.output_slice.start]).reshape(self._cardinalities[step.variable], -1)

    def _run_sum_product(self, probabilities: FloatArray) -> tuple[FloatArray, list[FloatArray]]:
        """Return the log-values, and for each step its variable's posterior, of shape (states, output entries)."""
        values, posteriors = self._initialize_values(probabilities), []
        for step in self._steps:
            products = self._compute_log_products(step, values)
            maxima = products.max(axis=0)
            products -= maxima
            sums = np.exp(products, out=products).sum(axis=0)
            values[step.output_slice] = maxima + np.log(sums)
            products /= sums
            posteriors.append(products)
        return values, posteriors

    def _assign_to_buckets(self, factor: _Factor) -> None:
        """Add each row of ``factor`` to the bucket of its first variable to be eliminated, or else to the outputs."""
        is_unassigned = np.ones(len(factor.rows), dtype=bool)
        for u in sorted(factor.strides, key=self._elimination_rank.__getitem__):
            is_in_bucket = is_unassigned & (factor.strides[u] > 0)
            if is_in_bucket.any():
                self._buckets[u].append(factor.select_rows(is_in_bucket))
                is_unassigned &= ~is_in_bucket
        self._record_outputs(factor.rows[is_unassigned], factor.offsets[is_unassigned])

    def _eliminate_variable(self, v: int, factors: list[_Factor]) -> None:
        """Append the step that multiplies ``factors`` and sums over ``v``, and assign its output factor to buckets."""
        rows = np.unique(np.concatenate([factor.rows for factor in factors]))
        variables = {u for factor in factors for u, stride in factor.strides.items() if stride.any()}
        scope = sorted(variables - {v})
        positions, group_by_row, representatives, pending_masks = self._group_rows(rows, scope, factors)

        # Each group gets a table over the variables that its rows still have to sum over. The tables are concatenated.
        radices_by_variable = [np.where(pending_masks[u][representatives], self._cardinalities[u], 1) for u in scope]
        radices = np.array(radices_by_variable, dtype=np.intp).reshape(-1, len(representatives))
        self._check_size_limits(v, scope, radices, (positions[:, representatives] >= 0).sum(axis=0))
        stride_matrix = np.cumprod(radices, axis=0) // radices * (radices > 1)
        strides = dict(zip(scope, stride_matrix, strict=True))
        table_sizes = radices.prod(axis=0)
        table_starts = np.cumsum(table_sizes) - table_sizes
        group_by_entry = np.repeat(np.arange(len(representatives)), table_sizes)
        offset_by_entry = np.arange(len(group_by_entry)) - table_starts[group_by_entry]
        entry_count = len(group_by_entry)

        product_indices, source_indices = [], []
        for factor, position_by_group in zip(factors, positions[:, representatives], strict=True):
            entries = np.flatnonzero(position_by_group[group_by_entry] >= 0)
            groups = group_by_entry[entries]
            factor_rows = position_by_group[groups]
            value_indices = factor.offsets[factor_rows]
            for u in strides.keys() & factor.strides.keys():
                states = offset_by_entry[entries] // np.maximum(strides[u], 1)[groups] % self._cardinalities[u]
                value_indices += states * factor.strides[u][factor_rows]
            for state in range(self._cardinalities[v]):
                product_indices.append((state * entry_count + entries).astype(np.int32))
                source_indices.append((value_indices + state * factor.strides[v][factor_rows]).astype(np.int32))
        coordinates = np.concatenate(product_indices), np.concatenate(source_indices)
        shape = self._cardinalities[v] * entry_count, self._value_count
        terms = sparse.csr_array((np.ones(len(coordinates[0])), coordinates), shape=shape)

        output_factor = _Factor(
            rows,
            self._value_count + table_starts[group_by_row],
            {u: stride[group_by_row] for u, stride in strides.items()},
        )
        output_slice = slice(self._value_count, self._value_count + entry_count)
        forward_matrix = terms.toarray() if prod(shape) <= _MAX_DENSE_ENTRIES else terms
        self._steps.append(_EliminationStep(v, terms, forward_matrix, forward_matrix.T, output_slice, output_factor))
        self._value_count += entry_count
        self._assign_to_buckets(output_factor)

    def _group_rows(
        self, rows: IndexArray, scope: list[int], factors: list[_Factor]
    ) -> tuple[IndexArray, IndexArray, IndexArray, dict[int, BoolArray]]:
        """Group the ``rows`` that reduce all ``factors`` identically, and can therefore share their computation.

        Return the position of each row in each factor, or −1, of shape (factors, rows); the group of each row; a
        representative row of each group; and for each variable of ``scope``, a mask of the rows that still sum over it.
        """
        pending_masks = {u: np.zeros(len(rows), dtype=bool) for u in scope}
        positions = np.full((len(factors), len(rows)), -1)
        offsets = np.zeros((len(factors), len(rows)), dtype=np.intp)
        for factor, factor_positions, factor_offsets in zip(factors, positions, offsets, strict=True):
            row_indices = np.searchsorted(rows, factor.rows)
            factor_positions[row_indices] = np.arange(len(row_indices))
            factor_offsets[row_indices] = factor.offsets + 1
            for u in pending_masks.keys() & factor.strides.keys():
                pending_masks[u][row_indices] |= factor.strides[u] > 0
        keys = [(factor_offsets, self._value_count + 1) for factor_offsets in offsets]
        keys += [(mask, 2) for mask in pending_masks.values()]
        return positions, *find_unique_rows(keys, len(rows)), pending_masks

    def _check_size_limits(self, v: int, scope: list[int], radices: IndexArray, factor_counts: IndexArray) -> None:
        """Subtract the terms for eliminating ``v`` from the budget, and raise if a size limit is exceeded."""
        joint_state_counts = self._cardinalities[v] * radices.prod(axis=0, dtype=float)
        self._term_budget -= joint_state_counts @ factor_counts
        if joint_state_counts.max() <= MAX_JOINT_STATES and self._term_budget >= 0:
            return
        largest_radices = radices[:, joint_state_counts.argmax()]
        largest_scope = [u for u, radix in zip(scope, largest_radices, strict=True) if radix > 1]
        variable_names = format_names(self._dag.get_names([v, *largest_scope]))
        hint = "Use fewer edges among these variables, or drop the rows with the most missing values."
        if joint_state_counts.max() > MAX_JOINT_STATES:
            raise EstimationError(
                f"One row has a connected group of missing values with {joint_state_counts.max():,.0f} joint states: "
                f"{variable_names}. The limit is {MAX_JOINT_STATES:,}. {hint}"
            )
        raise EstimationError(
            f"Summing over the missing values would take more than the limit of {MAX_CIRCUIT_TERMS:,} terms in "
            f"a pass. One of the largest connected groups is {variable_names}. {hint}"
        )


class RowCircuit(Circuit):
    """A circuit with a separate output for each row, for callers that weight the rows by other evidence."""

    def __init__(self, dag: Dag, cardinalities: Sequence[int], codes: NDArray[Any], active_mask: BoolArray):
        super().__init__(dag, cardinalities, codes, np.ones(codes.shape[1]), active_mask)

    def _record_outputs(self, rows: IndexArray, value_indices: IndexArray) -> None:
        self._output_records.append((value_indices, rows))

    def _build_output_weights(self) -> Any:
        """Return a sparse matrix of shape (rows, values) that sums the values into the log-likelihood of each row."""
        value_indices, rows = map(np.concatenate, zip(*self._output_records, strict=True))
        shape = len(self._weights), self._value_count
        return sparse.csr_array((np.ones(len(rows)), (rows, value_indices)), shape)

    @cached_property
    def _transposed_output_weights(self) -> Any:
        return self._output_weights.T

    @property
    def cost_ns(self) -> float:
        return super().cost_ns + _TERM_COST_NS * self._output_weights.nnz

    def evaluate_rows(self, probabilities: FloatArray) -> tuple[FloatArray, Callable[[FloatArray], FloatArray]]:
        """Return the log-likelihood of each row, and a single-use function from row weights to expected counts."""
        values, posteriors = self._run_sum_product(probabilities)

        def compute_expected_counts(weights: FloatArray) -> FloatArray:
            return self._propagate_counts(self._transposed_output_weights @ weights, posteriors)

        return self._output_weights @ values, compute_expected_counts

    def compute_row_expected_counts(self, probabilities: FloatArray) -> Any:
        """Return the expected counts of each row, as a sparse matrix of shape (rows, CPT entries)."""
        counts = self._output_weights.tocsc()
        for step, posterior in reversed(list(zip(self._steps, self._run_sum_product(probabilities)[1], strict=True))):
            jacobian = _build_averaging_matrix(posterior) @ step.terms
            counts = (counts[:, : step.output_slice.start] + counts[:, step.output_slice] @ jacobian).tocsc()
        return counts

    def compute_max_log_probabilities(self, probabilities: FloatArray) -> FloatArray:
        """Return the log-probability of the most probable completion of each row."""
        return self._output_weights @ self._run_max_product(probabilities)[0]


def _build_averaging_matrix(posterior: FloatArray) -> Any:
    """Return the sparse matrix that averages a step's products over the states, of shape (outputs, products)."""
    state_count, output_count = posterior.shape
    columns = np.arange(posterior.size).reshape(posterior.shape).T.ravel()
    row_starts = np.arange(output_count + 1) * state_count
    return sparse.csr_array((posterior.T.ravel(), columns, row_starts), shape=(output_count, posterior.size))


def _compute_gram_matrix(rows: Any, weights: FloatArray, columns: IndexArray) -> FloatArray:
    """Return the weighted cross-products of the CSR matrix ``rows``, whose nonzero entries are all in ``columns``."""
    index_by_column = np.zeros(rows.shape[1], dtype=rows.indices.dtype)
    index_by_column[columns] = np.arange(len(columns))
    nonzero_counts = np.diff(rows.indptr)
    csr_arrays = rows.data * np.sqrt(weights).repeat(nonzero_counts), index_by_column.take(rows.indices), rows.indptr
    rows = sparse.csr_array(csr_arrays, shape=(len(weights), len(columns)))
    is_dense = nonzero_counts > _MIN_DENSE_FRACTION * len(columns)
    sparse_rows, dense_indices = rows[~is_dense], np.flatnonzero(is_dense)
    gram_matrix = (sparse_rows.T.tocsr() @ sparse_rows).toarray()
    for start in range(0, len(dense_indices), _DENSE_CHUNK_ROWS):
        block = rows[dense_indices[start : start + _DENSE_CHUNK_ROWS]].toarray()
        gram_matrix += block.T @ block
    return gram_matrix


def _compute_elimination_order(dag: Dag, cardinalities: Sequence[int], missing_variables: list[int]) -> list[int]:
    """Order ``missing_variables`` greedily, always eliminating the variable with the smallest product factor."""
    neighborhoods: dict[int, set[int]] = {v: set() for v in missing_variables}
    for v, parents in enumerate(dag.parents):
        family = neighborhoods.keys() & {v, *parents}
        for u in family:
            neighborhoods[u] |= family

    def compute_cost(v: int) -> int:
        return prod(cardinalities[u] for u in neighborhoods[v])

    costs = {v: compute_cost(v) for v in neighborhoods}
    heap, order = [(cost, v) for v, cost in costs.items()], []
    heapify(heap)
    while heap:
        cost, v = heappop(heap)
        if v in neighborhoods and cost == costs[v]:
            order.append(v)
            neighbors = neighborhoods.pop(v) - {v}
            for u in neighbors:
                costs[u] = costs[u] // cardinalities[v] * prod(cardinalities[w] for w in neighbors - neighborhoods[u])
                neighborhoods[u] |= neighbors
                neighborhoods[u].remove(v)
                heappush(heap, (costs[u], u))
    return order
