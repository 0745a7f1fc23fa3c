"""Conditional distributions of a network's variables, given the observed values of each row."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from pgmpy_lci import progress
from pgmpy_lci._types import BoolArray, FloatArray, IndexArray
from pgmpy_lci.cpds.design import DesignRows
from pgmpy_lci.errors import DataError
from pgmpy_lci.inference.estimates import Statistic, estimate_expectations, estimate_statistic, iter_resampled_blocks
from pgmpy_lci.inference.gibbs import GibbsChain, compute_chunk_size
from pgmpy_lci.inference.integration import Accuracy, Integrator, make_impossible_evidence_error, split_indices
from pgmpy_lci.inference.marginals import Marginals
from pgmpy_lci.inference.network_model import NetworkModel, mark_children, mark_parents, sample_uniforms
from pgmpy_lci.inference.particles import REPLICATE_COUNT, ParticleBlock, StateEliminator, mark_sampled_values
from pgmpy_lci.inference.proposal import count_joint_states
from pgmpy_lci.inference.state_mixtures import integrate_joint_states
from pgmpy_lci.inference.subproblems import Decomposition, Subproblems, decompose_rows
from pgmpy_lci.structure.dag import compute_ancestral_mask

_VALUES_PER_CHUNK = 2**19
_QUADRATURE_ROWS = _MAX_QUADRATURE_STATES = 1_024
_MIN_RESTRICTED_NODES = 32
_REFRESH_SWEEPS = 8  # make the copies of a resampled particle differ
_MAX_RESAMPLED_POINTS = 2**14  # per replicate, in the first round
_RELATIVE_SAMPLE_ERROR = 0.5  # the Monte Carlo error of the particles, over the standard error of the requested sample
_MIN_RESAMPLING_ERROR = 0.004  # the refresh sweeps reduce it further


def iter_row_slices(row_count: int, node_count: int) -> Iterator[slice]:
    """Yield the chunks in which to pass rows to an engine, with a progress bar."""
    step = max(_VALUES_PER_CHUNK // node_count, 1)
    with progress.create_bar("Predicting", row_count) as progress_bar:
        for start in range(0, row_count, step):
            yield slice(start, start + step)
            progress_bar.update(min(step, row_count - start))


@dataclass(frozen=True, eq=False)
class InferenceEngine:
    """In each method, ``values`` has shape (nodes, rows). It holds state indices and original units, or NaN.

    :meth:`check_evidence` must be called first, since the other methods ignore evidence that is irrelevant to them.
    """

    network: NetworkModel
    eliminator: StateEliminator | None = None
    accuracy: Accuracy = field(default_factory=Accuracy)
    seed: int = 0

    def check_evidence(self, values: FloatArray) -> None:
        """Raise ``DataError`` if the observed values of a row have probability 0."""
        network, missing_mask = self.network, np.isnan(values)
        for v in np.flatnonzero(network.design.point_mass_mask).tolist():
            if len(negative_values := values[v, values[v] < 0]):
                raise DataError(
                    f"{network.dag.nodes[v]!r} is {negative_values[0]:g}, but its hurdle distribution has no negative "
                    "values. Replace that value with NaN, or fit with a 'gaussian' in distributions."
                )
        if not network.zero_probability_mask.any():
            return
        encoded_values, codes = network.design.encode(values), np.nan_to_num(values)
        incomplete_mask = missing_mask | mark_children(network.dag, missing_mask)
        for v in np.flatnonzero(network.zero_probability_mask).tolist():
            model = network.models[v]
            predictors = model.regressors.compute_predictors(model.coefficients, codes)
            log_densities = model.compute_log_density(predictors, codes[v])
            if len(rows := np.flatnonzero((log_densities == -np.inf) & ~incomplete_mask[v])):
                is_factor, empty_mask = np.arange(len(values))[:, None] == v, np.zeros((len(values), 1), dtype=bool)
                family = Subproblems(encoded_values, rows[:1], empty_mask, is_factor, is_factor, empty_mask)
                raise make_impossible_evidence_error(network, family, 0)
        scope_mask = compute_ancestral_mask(network.dag, ~missing_mask.T) & incomplete_mask
        scope_mask &= network.zero_probability_mask[:, None]
        subproblems = decompose_rows(network, encoded_values, scope_mask, scope_mask).subproblems
        # One particle with a positive weight proves that the evidence is possible.
        engine = replace(self, accuracy=self.accuracy._replace(min_effective_size=0.5))
        engine._build_integrator(subproblems.drop_targets()).run(
            lambda indices, blocks: estimate_expectations(blocks, np.zeros((0, len(indices)), dtype=bool))[1]
        )

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def compute_expectations(
        self, values: FloatArray, target_mask: BoolArray, needs_only_modes: bool = False
    ) -> dict[int, FloatArray]:
        """Return the probabilities of the states, or else the mean, of each missing value in ``target_mask``.

        The result for node v has shape (states or 1, rows in ``target_mask[v]``). With ``needs_only_modes``, sampling
        stops once the most probable states are certain.
        """
        if restriction := self._restrict(values, target_mask):
            engine, nodes = restriction
            results = engine.compute_expectations(values[nodes], target_mask[nodes], needs_only_modes)
            return {nodes[i]: expectations for i, expectations in results.items()}
        encodings, nodes = self.network.design.encodings, np.flatnonzero(target_mask.any(axis=1)).tolist()
        positions = np.cumsum(target_mask, axis=1) - 1
        results = {v: np.empty((encodings[v].state_count or 1, positions[v, -1] + 1)) for v in nodes}
        for subproblems, row_indices, subproblem_indices in self._iter_decompositions(values, target_mask):
            columns = np.cumsum(subproblems.target_mask, axis=1) - 1
            for v, expectations in self._solve_expectations(subproblems, columns, needs_only_modes).items():
                is_target = subproblems.target_mask[v, subproblem_indices]
                source_columns = columns[v, subproblem_indices[is_target]]
                results[v][:, positions[v, row_indices[is_target]]] = expectations[:, source_columns]
        for v, expectations in results.items():
            self._check_defined(v, expectations)
        return results

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def compute_statistic(self, values: FloatArray, v: int, statistic: Statistic) -> FloatArray:
        """Return ``statistic`` of the continuous node ``v``, which is missing in every row: (size, rows)."""
        target_mask = np.zeros(values.shape, dtype=bool)
        target_mask[v] = True
        if restriction := self._restrict(values, target_mask):
            engine, nodes = restriction
            return engine.compute_statistic(values[nodes], nodes.index(v), statistic)
        subproblems, _, subproblem_indices = self._decompose(self.network.design.encode(values), target_mask)
        results = np.empty((statistic.size, len(subproblems)))
        # Sampled quantiles converge slowly, so a mixture of quadratures is faster as well as exact.
        is_single = self._is_quadrature(subproblems, _MAX_QUADRATURE_STATES)
        for _, indices, marginals in self._iter_quadratures(subproblems, is_single):
            results[:, indices] = statistic.compute(marginals)
        other_indices = np.flatnonzero(~is_single)

        def estimate(indices: IndexArray, blocks: Iterator[ParticleBlock]) -> FloatArray:
            results[:, other_indices[indices]], errors = estimate_statistic(blocks, v, statistic)
            return errors

        self._build_integrator(subproblems.take(other_indices), v).run(estimate)
        self._check_defined(v, results)
        return results[:, subproblem_indices]

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def sample(self, values: FloatArray, sample_count: int, rng: np.random.Generator) -> FloatArray:
        """Return encoded samples, of shape (nodes, ``sample_count``), given the single row of ``values``."""
        network, missing_mask = self.network, np.isnan(values)
        encoded_values = network.design.encode(values)
        active_mask = compute_ancestral_mask(network.dag, ~missing_mask.T)
        known_values = {v: encoded_values[v, 0] for v in np.flatnonzero(~missing_mask[:, 0]).tolist()}
        if sample_count and (missing_mask & active_mask).any():
            subproblems = self._decompose(encoded_values, missing_mask & active_mask).subproblems
            is_single = self._is_quadrature(subproblems)
            for v, _, marginals in self._iter_quadratures(subproblems, is_single):
                quantiles = marginals.compute_quantiles(sample_uniforms(sample_count, rng))[:, 0]
                self._check_defined(v, quantiles)
                known_values[v] = network.design.encodings[v].encode(quantiles)
            for index in np.flatnonzero(~is_single):
                known_values |= self._sample_subproblem(subproblems.take(np.array([index])), sample_count, rng)
        return network.simulate(sample_count, known_values, rng)

    def _restrict(self, values: FloatArray, target_mask: BoolArray) -> tuple[InferenceEngine, list[int]] | None:
        """Return an engine for the nodes on which the targets depend, and those nodes, if they are a small part.

        Every particle has a value for each node of the network, so irrelevant nodes cost as much as the others.
        """
        if self.eliminator is not None or len(values) < _MIN_RESTRICTED_NODES or not target_mask.any():
            return None
        factor_mask = self._decompose(self.network.design.encode(values), target_mask).subproblems.factor_mask
        factor_mask = factor_mask.any(axis=1, keepdims=True)
        nodes = np.flatnonzero(factor_mask | mark_parents(self.network.dag, factor_mask)).tolist()
        if 2 * len(nodes) > len(values):
            return None
        return replace(self, network=self.network.restrict(nodes, factor_mask[:, 0])), nodes

    def _iter_decompositions(self, values: FloatArray, target_mask: BoolArray) -> Iterator[Decomposition]:
        """Split the targets into groups that are solved together."""
        dag, missing_mask, encoded_values = self.network.dag, np.isnan(values), self.network.design.encode(values)
        if self.eliminator is not None:  # Its targets are enumerated, so several would multiply the joint states.
            nodes = np.arange(len(values))[:, None]
            masks = (target_mask & (nodes == v) for v in np.flatnonzero(target_mask.any(axis=1)))
        else:  # A barren target joins the components of its parents, which may be exact alone.
            is_joining = ~compute_ancestral_mask(dag, ~missing_mask.T) & mark_children(dag, missing_mask)
            masks = (target_mask & mask for mask in (~is_joining, is_joining))
        return (self._decompose(encoded_values, mask) for mask in masks if mask.any())

    def _decompose(self, encoded_values: FloatArray, target_mask: BoolArray) -> Decomposition:
        scope_mask = compute_ancestral_mask(self.network.dag, (~np.isnan(encoded_values) | target_mask).T)
        return decompose_rows(self.network, encoded_values, scope_mask, target_mask)

    def _solve_expectations(
        self, subproblems: Subproblems, columns: IndexArray, needs_only_modes: bool
    ) -> dict[int, FloatArray]:
        """Return the expectations of the targets. That of node v in subproblem i is in column ``columns[v, i]``."""
        encodings, is_single = self.network.design.encodings, self._is_quadrature(subproblems)
        nodes = np.flatnonzero(columns[:, -1] >= 0).tolist()
        results = {v: np.empty((encodings[v].state_count or 1, columns[v, -1] + 1)) for v in nodes}
        for v, indices, marginals in self._iter_quadratures(subproblems, is_single):
            results[v][0, columns[v, indices]] = marginals.compute_moments()[0]
        other_indices = np.flatnonzero(~is_single)

        def estimate(indices: IndexArray, blocks: Iterator[ParticleBlock]) -> FloatArray:
            indices = other_indices[indices]
            target_mask = subproblems.target_mask.take(indices, axis=1)
            expectations, errors = estimate_expectations(blocks, target_mask, needs_only_modes)
            for v, node_expectations in expectations.items():
                results[v][:, columns[v, indices[target_mask[v]]]] = node_expectations
            return errors

        self._build_integrator(subproblems.take(other_indices)).run(estimate)
        return results

    def _sample_subproblem(
        self, subproblem: Subproblems, sample_count: int, rng: np.random.Generator
    ) -> dict[int, FloatArray]:
        """Return samples of the unknown values of ``subproblem``, all of which are active."""
        network, is_discrete = self.network, self.network.design.discrete_mask
        point_count = min(1 << (4 * sample_count // REPLICATE_COUNT).bit_length(), _MAX_RESAMPLED_POINTS)
        accuracy = self.accuracy._replace(
            min_point_count=max(point_count, self.accuracy.min_point_count),
            max_standard_error=max(_MIN_RESAMPLING_ERROR, _RELATIVE_SAMPLE_ERROR / np.sqrt(sample_count)),
        )
        integrator = Integrator(network, subproblem.drop_targets(), self.eliminator, accuracy, int(rng.integers(2**63)))
        (is_exact,), (is_eliminated,), enumerated_mask = integrator.methods
        samples, monitored_mask = subproblem.values.repeat(sample_count, axis=1), subproblem.unknown_mask & ~is_exact

        def resample(_: IndexArray, blocks: Iterator[ParticleBlock]) -> FloatArray:
            # The sampled states are the result, so monitor them as they are, like enumerated ones.
            blocks = (replace(block, enumerated_mask=subproblem.unknown_mask) for block in blocks)
            return estimate_expectations(iter_resampled_blocks(blocks, samples, rng), monitored_mask)[1]

        integrator.run(resample)
        step = compute_chunk_size(network.design, subproblem.unknown_mask)
        for start in range(0, sample_count, step):
            chunk = samples[:, start : start + step]
            unknown_mask = np.broadcast_to(subproblem.unknown_mask, chunk.shape)
            active_mask = np.broadcast_to(subproblem.active_mask, chunk.shape)
            if is_eliminated and self.eliminator is not None:
                is_missing = (subproblem.unknown_mask & ~enumerated_mask)[is_discrete]
                codes = np.where(is_missing, -1, chunk[is_discrete].astype(np.intp))
                chunk[is_discrete] = self.eliminator.sample_missing_states(codes, active_mask[is_discrete], rng)
            # After enumeration the states are final, and one sweep samples the continuous values exactly.
            rows = DesignRows(network.design, chunk, np.ones(chunk.shape[1]), active_mask)
            chain = GibbsChain(network.dag, rows, unknown_mask & ~(is_exact & is_discrete[:, None]))
            for _ in range(1 if is_exact else _REFRESH_SWEEPS):
                chain.run_sweep(network, rng)
        return {v: samples[v].copy() for v in np.flatnonzero(subproblem.unknown_mask).tolist()}

    def _is_quadrature(self, subproblems: Subproblems, max_state_count: int = 0) -> BoolArray:
        """Return the mask of the subproblems whose only unknown continuous value has no closed form.

        Any unknown discrete values must be active, with at most ``max_state_count`` joint states.
        """
        design, unknown_mask = self.network.design, subproblems.unknown_mask
        is_single = unknown_mask[~design.discrete_mask].sum(axis=0) == 1
        is_enumerable = count_joint_states(design, unknown_mask & design.discrete_mask[:, None]) <= max_state_count
        is_enumerable &= ~(unknown_mask & ~subproblems.active_mask).any(axis=0)
        is_single &= is_enumerable | (unknown_mask.sum(axis=0) == 1)
        return is_single & mark_sampled_values(self.network, subproblems).any(axis=0)

    def _iter_quadratures(
        self, subproblems: Subproblems, is_single: BoolArray
    ) -> Iterator[tuple[int, IndexArray, Marginals]]:
        """Yield a continuous node, the indices of some subproblems in ``is_single``, and its distribution in each."""
        network, unknown_mask = self.network, subproblems.unknown_mask
        single_mask = unknown_mask & is_single & ~network.design.discrete_mask[:, None]
        state_counts = count_joint_states(network.design, unknown_mask & network.design.discrete_mask[:, None])
        for v in np.flatnonzero(single_mask.any(axis=1)).tolist():
            for state_count in np.unique(state_counts[single_mask[v]]).tolist():
                group = np.flatnonzero(single_mask[v] & (state_counts == state_count))
                for indices in split_indices(group, _QUADRATURE_ROWS // state_count):
                    yield v, indices, integrate_joint_states(network, subproblems.take(indices), v, state_count)

    def _build_integrator(self, subproblems: Subproblems, stratified_node: int | None = None) -> Integrator:
        return Integrator(self.network, subproblems, self.eliminator, self.accuracy, self.seed, stratified_node)

    def _check_defined(self, v: int, results: FloatArray) -> None:
        if np.isnan(results).any():
            raise DataError(
                f"The distribution of {self.network.dag.nodes[v]!r} overflows the floating-point range. Check the "
                "evidence for extreme values and wrong units."
            )
