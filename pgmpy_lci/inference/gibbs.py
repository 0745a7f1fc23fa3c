"""The Markov chain on the missing values of a chunk of rows, which Monte Carlo EM, imputation and queries share.

A missing value with no observed descendant marginalizes out, so the chain leaves it out. One sweep has three steps:

1. Each discrete value is sampled from its full conditional distribution. Each value with a point mass is selected
   among itself and samples from its parents, by the likelihood of its children. This moves it to and from 0.
2. A row's continuous values, except those at a point mass, are sampled jointly, since nearly collinear columns
   would hardly move one at a time.
3. In half of the sweeps, all of a row's values are proposed from their parents, and accepted by the likelihood of the
   observed values. This moves between modes, such as a cluster label together with the measurement that reveals it.
"""

from itertools import accumulate, pairwise, starmap

import numpy as np

from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.cpds.design import Design, DesignRows, Encoding, take_submatrix
from pgmpy_lci.cpds.node_model import select_outputs, select_states
from pgmpy_lci.inference.gaussian_conditional import ContinuousUnknowns, GaussianConditional
from pgmpy_lci.inference.network_model import NetworkModel, mark_children, sample_uniforms
from pgmpy_lci.structure.dag import Dag, compute_ancestral_mask

VALUES_PER_CHUNK = 2**21
_MIN_CHUNK_SIZE = 256
_JOINT_STEP_PROBABILITY = 0.5
_CANDIDATE_COUNT = 6  # on an ellipse
_ANGLE_STEPS = np.array([60, 60, 20]) * np.pi / 180  # small steps are for discrete children that contradict the rest


class GibbsChain:
    """The state of the chain is ``rows``. It samples the values in ``unknown_mask``, all of which are active."""

    def __init__(self, dag: Dag, rows: DesignRows, unknown_mask: BoolArray) -> None:
        self.rows, self.unknown_mask = rows, unknown_mask
        state_mask = unknown_mask & rows.design.non_normal_mask[:, None]
        self._state_indices = {v: np.flatnonzero(mask) for v, mask in enumerate(state_mask) if mask.any()}
        self._continuous_unknowns = ContinuousUnknowns.from_masks(dag, rows.design, unknown_mask, rows.active_mask)
        self._joint_indices = np.flatnonzero(state_mask.any(axis=0) & (unknown_mask.sum(axis=0) > 1))
        self._joint_unknown_mask = unknown_mask.take(self._joint_indices, axis=1)
        joint_observed_mask = rows.active_mask.take(self._joint_indices, axis=1) & ~self._joint_unknown_mask
        self._joint_evidence_mask = mark_children(dag, self._joint_unknown_mask) & joint_observed_mask

    @classmethod
    def from_values(
        cls, dag: Dag, design: Design, values: FloatArray, weights: FloatArray, rng: np.random.Generator
    ) -> GibbsChain:
        """Start from a copy of the encoded ``values``, with the missing ones sampled from their margins.

        The observed values and their ancestors are active.
        """
        missing_mask = np.isnan(values)
        active_mask, values = compute_ancestral_mask(dag, ~missing_mask.T), values.copy()
        for encoding, row, mask in zip(design.encodings, values, missing_mask, strict=True):
            if count := int(mask.sum()):
                row[mask] = _sample_margin(encoding, count, rng)
        return cls(dag, DesignRows(design, values, weights, active_mask), missing_mask & active_mask)

    def run_sweep(self, network: NetworkModel, rng: np.random.Generator) -> None:
        for v, indices in self._state_indices.items():
            if network.design.discrete_mask[v]:
                log_weights = compute_state_log_weights(network, self.rows, v, indices)
                self.rows.set_values(v, indices, sample_index(log_weights, rng).astype(float))
            else:
                self._resample_from_parents(network, v, indices, rng)
        if len(self._continuous_unknowns.row_indices):
            self._sample_continuous(network, rng)
        if len(self._joint_indices) and rng.random() < _JOINT_STEP_PROBABILITY:
            self._propose_rows(network, rng)

    def sample_inactive(self, network: NetworkModel, rng: np.random.Generator) -> None:
        """Sample the missing values that the chain leaves out, so that ``rows`` is a sample of all of them."""
        network.sample_forward(self.rows, ~self.rows.active_mask, lambda _, indices: sample_uniforms(len(indices), rng))

    def _resample_from_parents(
        self, network: NetworkModel, v: int, indices: IndexArray, rng: np.random.Generator
    ) -> None:
        rows, column = self.rows, network.design.blocks[v].start
        uniforms = sample_uniforms((_CANDIDATE_COUNT - 1) * len(indices), rng).reshape(-1, len(indices))
        samples = network.models[v].compute_quantiles(network.compute_predictors(v, rows.matrix, indices), uniforms)
        candidates = np.vstack([rows.values[v, indices], samples])
        shifts, log_weights = candidates - candidates[0], np.zeros(candidates.shape)
        for child in network.dag.children[v]:
            slopes = network.coefficient_matrix[network.output_slices[child], column, None, None]
            predictors = network.compute_predictors(child, rows.matrix, indices)[:, None] + slopes * shifts
            log_densities = network.models[child].compute_log_density(predictors, rows.values[child, indices])
            np.add(log_weights, log_densities, out=log_weights, where=rows.active_mask[child, indices])
        rows.set_values(v, indices, select_outputs(candidates, sample_index(log_weights, rng)))

    def _sample_continuous(self, network: NetworkModel, rng: np.random.Generator) -> None:
        """Sample from the normal conditional, or on an ellipse through such a sample if a CPD is not normal.

        A rotation of the current values and the new sample preserves their joint normal distribution. The candidates
        are equally spaced rotations, among which the current one has a random position. Selecting one by the remaining
        factors of the density is then an exact Gibbs step.
        """
        unknowns = self._continuous_unknowns
        conditional = GaussianConditional.from_rows(network, self.rows, unknowns)
        current = conditional.solve(conditional.position)
        proposal = conditional.solve(rng.standard_normal(current.shape))
        angles = np.full(current.shape[1], np.pi / 2)
        if len(indices := np.flatnonzero(unknowns.weight_mask.any(axis=0))):
            offsets, step = rng.integers(_CANDIDATE_COUNT, size=len(angles)), rng.choice(_ANGLE_STEPS)
            angle_grid = step * np.arange(1 - _CANDIDATE_COUNT, _CANDIDATE_COUNT)
            grid_indices = np.arange(_CANDIDATE_COUNT)[:, None] + offsets
            cosines, sines = (np.cos(angle_grid) - 1).take(grid_indices), np.sin(angle_grid).take(grid_indices)
            current_terms, proposal_terms = (unknowns.compute_predictor_shifts(network, s) for s in (current, proposal))
            log_weights = np.zeros(grid_indices.shape)
            for child in np.flatnonzero(unknowns.weight_mask.any(axis=1)).tolist():
                outputs = network.output_slices[child], None
                candidates = conditional.predictors[outputs] + cosines * current_terms[outputs]
                candidates += sines * proposal_terms[outputs]
                response = self.rows.values[child].take(unknowns.row_indices)
                log_densities = network.models[child].compute_log_factor(candidates, response)
                np.add(log_weights, log_densities, out=log_weights, where=unknowns.weight_mask[child])
            if conditional.min_shifts is not None:
                shifts = cosines[:, None] * current + sines[:, None] * proposal
                log_weights[(shifts <= conditional.min_shifts).any(axis=1)] = -np.inf
            angles[indices] = angle_grid.take(sample_index(log_weights, rng) + offsets)[indices]
        shifts = (np.cos(angles) - 1) * current + np.sin(angles) * proposal
        unknowns.set_values(self.rows, unknowns.get_values(self.rows) + shifts)

    def _propose_rows(self, network: NetworkModel, rng: np.random.Generator) -> None:
        proposal = self.rows.take(self._joint_indices)
        thresholds = network.sum_log_densities(proposal, self._joint_evidence_mask)
        thresholds -= rng.standard_exponential(len(thresholds))
        network.sample_forward(proposal, self._joint_unknown_mask, lambda _, rows: sample_uniforms(len(rows), rng))
        is_accepted = network.sum_log_densities(proposal, self._joint_evidence_mask) >= thresholds
        indices = self._joint_indices[is_accepted]
        self.rows.values[:, indices] = proposal.values[:, is_accepted]
        self.rows.matrix[:, indices] = proposal.matrix[:, is_accepted]


def _sample_margin(encoding: Encoding, count: int, rng: np.random.Generator) -> FloatArray:
    if not (encoding.is_discrete or encoding.has_point_mass):
        return rng.normal(size=count)
    states = rng.choice(encoding.enumerated_state_count, count, p=encoding.state_frequencies).astype(float)
    if encoding.is_discrete:
        return states
    return encoding.zero + states * rng.exponential((abs(encoding.zero) or 1) / encoding.state_frequencies[1], count)


def compute_state_log_weights(network: NetworkModel, rows: DesignRows, v: int, indices: IndexArray) -> FloatArray:
    """Return the unnormalized log full conditional of discrete ``v`` in the rows at ``indices``: (states, rows)."""
    encoding, block, children = network.design.encodings[v], network.design.blocks[v], network.dag.children[v]
    states = np.arange(encoding.state_count, dtype=float)[:, None]
    child_indices = np.array(children, dtype=np.intp)
    values, active_mask = (take_submatrix(array, child_indices, indices) for array in (rows.values, rows.active_mask))
    active_positions = np.flatnonzero(active_mask.any(axis=1)).tolist()
    nodes = v, *(children[i] for i in active_positions)
    node_coefficients = [network.coefficient_matrix[network.output_slices[u]] for u in nodes]
    coefficients = np.concatenate(node_coefficients)
    node_outputs, *child_outputs = starmap(slice, pairwise(accumulate(map(len, node_coefficients), initial=0)))
    effects = coefficients[:, block] @ encoding.group_basis
    coefficients[:, block] = 0
    columns = np.flatnonzero(coefficients.any(axis=0))  # those of the Markov blanket
    predictors = coefficients[:, columns] @ take_submatrix(rows.matrix, columns, indices)
    log_weights = network.models[v].compute_log_density(predictors[node_outputs, None], states)
    child_log_weights = np.zeros((effects.shape[1], len(indices)))
    for i, outputs in zip(active_positions, child_outputs, strict=True):
        candidates = predictors[outputs, None] + effects[outputs, :, None]
        log_densities = network.models[children[i]].compute_log_density(candidates, values[i])
        np.add(child_log_weights, log_densities, out=child_log_weights, where=active_mask[i])
    return log_weights + (child_log_weights if encoding.groups is None else child_log_weights[encoding.groups])


def sample_index(log_weights: FloatArray, rng: np.random.Generator) -> IndexArray:
    """Sample an index along axis 0 of ``log_weights`` for each column, with probability proportional to its weight."""
    weights = np.exp(log_weights - log_weights.max(axis=0).clip(min=-1e300))
    return select_states(weights, rng.random(weights.shape[1])).astype(np.intp)


def count_values_per_row(design: Design, missing_mask: BoolArray) -> int:
    """Return the size of the temporary arrays of a sampler for one row."""
    continuous_counts = missing_mask[~design.discrete_mask].sum(axis=0)
    return 2 * design.column_count + int(continuous_counts.max(initial=0) * np.count_nonzero(~design.discrete_mask))


def compute_chunk_size(design: Design, missing_mask: BoolArray, extra_values_per_row: int = 0) -> int:
    """Return the number of rows for which the temporary arrays of a sampler have a bounded size."""
    return max(VALUES_PER_CHUNK // (count_values_per_row(design, missing_mask) + extra_values_per_row), _MIN_CHUNK_SIZE)


def _count_candidates_per_row(dag: Dag, design: Design, missing_mask: BoolArray) -> int:
    """Return the largest mean number of predictors that the full conditional of a discrete node evaluates for a row."""
    encodings, counts = design.encodings, [0.0]
    for v in np.flatnonzero(design.discrete_mask & missing_mask.any(axis=1)).tolist():
        output_count = max((encodings[child].state_count for child in dag.children[v]), default=1)
        counts.append(
            float(missing_mask[v].mean()) * (encodings[v].state_count + encodings[v].contrast_count * output_count)
        )
    return int(max(counts))


class ChainedRows:
    """The encoded ``values``, with one chain for each consecutive chunk of rows."""

    def __init__(self, dag: Dag, design: Design, values: FloatArray, weights: FloatArray, rng: np.random.Generator):
        self.design, self.missing_mask = design, np.isnan(values)
        chunk_size = compute_chunk_size(
            design, self.missing_mask, _count_candidates_per_row(dag, design, self.missing_mask)
        )
        slices = [slice(start, start + chunk_size) for start in range(0, len(weights), chunk_size)]
        self._chains = [GibbsChain.from_values(dag, design, values[:, rows], weights[rows], rng) for rows in slices]
        self.chunks = [chain.rows for chain in self._chains]
        self.incomplete_nodes: list[int] = np.flatnonzero(self.missing_mask.any(axis=1)).tolist()
        self._missing_indices = {
            v: [np.flatnonzero(self.missing_mask[v, rows]) for rows in slices] for v in self.incomplete_nodes
        }

    def run_sweeps(self, network: NetworkModel, count: int, rng: np.random.Generator) -> None:
        for chain in self._chains:
            for _ in range(count):
                chain.run_sweep(network, rng)

    def sample_inactive(self, network: NetworkModel, rng: np.random.Generator) -> None:
        for chain in self._chains:
            chain.sample_inactive(network, rng)

    def sum_unknown_values(self) -> FloatArray:
        """Return the sum of each node's values that the chains sample."""
        return np.sum([np.vecdot(chain.rows.values, chain.unknown_mask) for chain in self._chains], axis=0)

    def get_column(self, v: int) -> FloatArray:
        """Return the current encoded values of ``v`` where it is missing."""
        pairs = zip(self.chunks, self._missing_indices[v], strict=True)
        return np.concatenate([rows.values[v].take(indices) for rows, indices in pairs])

    def set_column(self, v: int, values: FloatArray) -> None:
        """Invert :meth:`get_column`."""
        start = 0
        for rows, indices in zip(self.chunks, self._missing_indices[v], strict=True):
            rows.set_values(v, indices, values[start : start + len(indices)])
            start += len(indices)
