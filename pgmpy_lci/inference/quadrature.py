"""The distribution of a single unknown continuous value that has a point mass or non-normal children.

Its density is a normal density times the other factors of the children. Those are at most 1, which bounds the region
that holds the mass. The density is approximated there by Chebyshev series on adaptive panels.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev

from pgmpy_lci._types import FloatArray, IndexArray
from pgmpy_lci.cpds.design import DesignRows
from pgmpy_lci.inference.gaussian_conditional import ContinuousUnknowns, GaussianConditional
from pgmpy_lci.inference.marginals import Marginals, find_quantiles, mix_moments
from pgmpy_lci.inference.network_model import NetworkModel
from pgmpy_lci.inference.subproblems import Subproblems

# Maps standardized points, of shape (n, points), and the n rows to the logarithms of shape (integrands, n, points).
type _LogIntegrands = Callable[[FloatArray, IndexArray], FloatArray]

_LOG_DENSITY_RANGE = 30  # below its maximum, beyond which a density is neglected
_TOLERANCE = 1e-9  # of one panel, relative to the integral
_INITIAL_PANEL_COUNT = 4
_GRID = np.linspace(0, 1, 17)
_NODES = chebyshev.chebpts2(21)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
_TO_ANTIDERIVATIVE = chebyshev.chebint(_TO_COEFFICIENTS, lbnd=-1)
_NODE_WEIGHTS = _TO_ANTIDERIVATIVE.sum(axis=0)


@dataclass(frozen=True, eq=False)
class PanelDensities(Marginals):
    """The components are adjacent intervals. A row with fewer of them is padded with empty ones at its upper end."""

    lower: FloatArray
    half_widths: FloatArray
    densities: FloatArray  # (rows, panels, nodes): with respect to the panel's coordinate in [−1, 1]
    log_integrals: FloatArray  # (rows,): of the product of the active CPDs over the unknown value

    def compute_moments(self) -> tuple[FloatArray, FloatArray]:
        points = self.encoding.decode(self.lower[..., None] + self.half_widths[..., None] * (_NODES + 1))
        shape = len(points), -1
        return mix_moments((self.densities * _NODE_WEIGHTS).reshape(shape), points.reshape(shape), 0.0)

    def evaluate_cdf(self, points: FloatArray, rows: IndexArray) -> FloatArray:
        panels = rows, (self.lower[rows, 1:] <= points[:, None]).sum(axis=1)
        half_widths = self.half_widths[panels]
        offsets = np.divide(points - self.lower[panels], half_widths, out=np.zeros(len(rows)), where=half_widths > 0)
        return chebyshev.chebval(offsets.clip(0, 2) - 1, self._build_cdf_series(panels), tensor=False)

    def invert_cdf(self, probabilities: FloatArray, rows: IndexArray) -> FloatArray:
        panels = rows, (self._preceding_weights[rows, 1:] < probabilities[:, None]).sum(axis=1)
        series, ones = self._build_cdf_series(panels), np.ones(len(rows))
        coordinates = find_quantiles(
            lambda x, indices: chebyshev.chebval(x, series[:, indices], tensor=False), probabilities, -ones, ones
        )
        return self.lower[panels] + self.half_widths[panels] * (coordinates + 1)

    def _build_cdf_series(self, panels: tuple[IndexArray, IndexArray]) -> FloatArray:
        """Return the Chebyshev coefficients of the distribution function, of shape (degrees, ``panels``)."""
        series = _TO_ANTIDERIVATIVE @ self.densities[panels].T
        series[0] += self._preceding_weights[panels]
        return series

    @cached_property
    def _preceding_weights(self) -> FloatArray:
        return self.weights.cumsum(axis=1) - self.weights


def integrate_single_unknown(network: NetworkModel, subproblems: Subproblems, v: int) -> PanelDensities:
    """Return the distribution of the continuous node ``v``, which is the only unknown of each of ``subproblems``.

    If it has a point mass, the distribution and the integral are those of its positive values.
    """
    design, encoding, row_count = network.design, network.design.encodings[v], len(subproblems)
    rows = DesignRows(design, subproblems.values, np.ones(row_count), subproblems.active_mask)
    start = encoding.zero + 1 if encoding.has_point_mass else 0
    rows.values[v] = start
    unknowns = ContinuousUnknowns.from_masks(network.dag, design, subproblems.unknown_mask, rows.active_mask)
    conditional = GaussianConditional.from_rows(network, rows, unknowns)
    mean_shifts, stds = conditional.solve(-conditional.position)[0], np.sqrt(conditional.compute_variances()[0])
    means = start + mean_shifts
    slopes = network.coefficient_matrix[:, design.blocks[v].start, None, None]
    children = np.flatnonzero(unknowns.weight_mask.any(axis=1)).tolist()
    # The variance of a transformed variable integrates the density times exp(±2 × the transformed value).
    tilts = np.outer([0] if encoding.transform_scale is None else [0, -2, 2], encoding.std * stds)

    def compute_log_integrands(points: FloatArray, indices: IndexArray) -> FloatArray:
        shifts, log_densities = mean_shifts[indices, None] + stds[indices, None] * points, np.square(points) / -2
        for child in children:
            outputs, is_observed = network.output_slices[child], unknowns.weight_mask[child, indices]
            selected = indices[is_observed]
            predictors = conditional.predictors[outputs, selected, None] + slopes[outputs] * shifts[is_observed]
            response = rows.values[child, selected, None]
            log_densities[is_observed] += network.models[child].compute_log_factor(predictors, response)
        return log_densities + tilts[:, indices, None] * points

    # An integrand is at most exp(tilt × z − z² / 2), and its maximum is at least its value at a central point.
    min_points = (encoding.zero_threshold - means) / stds
    central_points = (min_points + 1).clip(min=0)
    central_values = compute_log_integrands(central_points[:, None], np.arange(row_count))[0, :, 0]
    depths = _LOG_DENSITY_RANGE - central_values + tilts[-1] * central_points
    radii = tilts[-1] + np.sqrt(tilts[-1] ** 2 + 2 * depths)
    lower, upper, maxima = _find_support(compute_log_integrands, np.maximum(-radii, min_points), radii)
    lower, half_widths, densities = _build_panels(compute_log_integrands, lower, upper, maxima)
    totals = (densities @ _NODE_WEIGHTS).sum(axis=1)
    densities /= totals[:, None, None]
    # The product of the CPDs is proportional to the first integrand, so their ratio at one point gives its integral.
    rows.set_values(v, np.arange(row_count), means + stds * central_points)
    log_ratios = network.sum_log_densities(rows, rows.active_mask) - central_values
    log_integrals = log_ratios + maxima[0] + np.log(totals * stds)
    lower, half_widths = means[:, None] + stds[:, None] * lower, stds[:, None] * half_widths
    return PanelDensities(encoding, densities @ _NODE_WEIGHTS, lower, half_widths, densities, log_integrals)


def _find_support(
    integrands: _LogIntegrands, lower: FloatArray, upper: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Shrink the intervals to the mass, in place. Return their bounds, and each log integrand's maximum on a grid."""
    pending, maxima = np.arange(len(lower)), None
    while maxima is None or len(pending):
        widths = upper[pending] - lower[pending]
        log_values = integrands(lower[pending, None] + widths[:, None] * _GRID, pending)
        maxima = np.empty(log_values.shape[:2]) if maxima is None else maxima
        maxima[:, pending] = log_values.max(axis=2)
        has_mass = (log_values >= maxima[:, pending, None] - _LOG_DENSITY_RANGE).any(axis=0)
        starts = _GRID[(has_mass.argmax(axis=1) - 1).clip(min=0)]
        stops = 1 - _GRID[(has_mass[:, ::-1].argmax(axis=1) - 1).clip(min=0)]
        lower[pending], upper[pending] = lower[pending] + widths * starts, lower[pending] + widths * stops
        pending = pending[stops - starts < 0.5]
    return lower, upper, maxima


def _build_panels(
    integrands: _LogIntegrands, lower: FloatArray, upper: FloatArray, maxima: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Bisect panels until their series converge. Return the arrays of :class:`PanelDensities`, not normalized."""
    row_count = len(lower)
    rows, positions = np.divmod(np.arange(row_count * _INITIAL_PANEL_COUNT), _INITIAL_PANEL_COUNT)
    half_widths = (upper - lower)[rows] / (2 * _INITIAL_PANEL_COUNT)
    starts = lower[rows] + 2 * half_widths * positions
    tolerances = _TOLERANCE + 10 * np.spacing(abs(maxima))  # a large logarithm has a large rounding error
    accepted_totals, accepted_panels = np.zeros(maxima.shape), []
    while len(rows):
        log_values = integrands(starts[:, None] + half_widths[:, None] * (_NODES + 1), rows)
        values = np.exp(log_values - maxima[:, rows, None]) * half_widths[:, None]
        integrals, totals = values @ _NODE_WEIGHTS, accepted_totals.copy()
        np.add.at(totals.T, rows, integrals.T)
        errors = abs(values @ _TO_COEFFICIENTS[-2:].T).sum(axis=2)
        is_split = (errors > (tolerances * totals)[:, rows]).any(axis=0)
        np.add.at(accepted_totals.T, rows[~is_split], integrals.T[~is_split])
        accepted_panels.append([array[~is_split] for array in (rows, starts, half_widths, values[0])])
        starts = np.concatenate([starts[is_split], (starts + half_widths)[is_split]])
        rows, half_widths = np.tile(rows[is_split], 2), np.tile(half_widths[is_split] / 2, 2)

    rows, starts, half_widths, values = map(np.concatenate, zip(*accepted_panels, strict=True))
    order, counts = np.lexsort((starts, rows)), np.bincount(rows)
    is_used = np.arange(counts.max()) < counts[:, None]
    padded_starts, padded_half_widths = upper[:, None].repeat(counts.max(), axis=1), np.zeros(is_used.shape)
    densities = np.zeros((*is_used.shape, len(_NODES)))
    padded_starts[is_used], padded_half_widths[is_used] = starts[order], half_widths[order]
    densities[is_used] = values[order]
    return padded_starts, padded_half_widths, densities
