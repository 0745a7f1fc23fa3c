"""The transform asinh(x / scale) of a skewed variable. A ``scale`` of None is the identity.

It is a logarithm above ``scale``, linear below it, and defined for zeros and negative values.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from pgmpy_lci._types import FloatArray, Node
from pgmpy_lci.data.states import is_number
from pgmpy_lci.errors import LCIError, format_names


def apply_transform(values: Any, scale: float | None) -> FloatArray:
    return values if scale is None else np.arcsinh(values / scale)


def invert_transform(values: Any, scale: float | None) -> FloatArray:
    with np.errstate(over="ignore"):
        return values if scale is None else scale * np.sinh(values)


def compute_log_jacobian(values: FloatArray, scale: float) -> FloatArray:
    """Return the logarithm of the derivative of the transform at the untransformed ``values``."""
    return -np.log(np.hypot(values, scale))


def compute_untransformed_mean(mean: Any, variance: Any, scale: float | None) -> FloatArray:
    """Return the mean of a variable whose transform is normal with ``mean`` and ``variance``."""
    with np.errstate(over="ignore", invalid="ignore"):
        return mean if scale is None else scale * np.sinh(mean) * np.exp(variance / 2)


def compute_untransformed_variance(mean: Any, variance: Any, scale: float | None) -> FloatArray:
    """Return the variance of a variable whose transform is normal with ``mean`` and ``variance``."""
    if scale is None:
        return variance
    with np.errstate(over="ignore", invalid="ignore"):
        return scale**2 * np.expm1(variance) * (np.exp(variance) * np.cosh(2 * mean) + 1) / 2


def compute_censored_moments(mean: Any, variance: Any, scale: float | None) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the variance of max(x, 0), if the transform of x is normal with ``mean`` and ``variance``."""
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        std = np.sqrt(variance)
        z = np.where(mean == 0, 0, mean / std)
        if scale is None:
            first = mean * special.ndtr(z) + std * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
            second = mean * first + variance * special.ndtr(z)
        else:
            # The integrals of exp(k × the transform) over its positive values.
            terms = {k: np.exp(k * mean + k * k * variance / 2 + special.log_ndtr(z + k * std)) for k in range(-2, 3)}
            first, second = scale * (terms[1] - terms[-1]) / 2, scale**2 * (terms[2] + terms[-2] - 2 * terms[0]) / 4
        # Where censoring is negligible, the difference of the moments would lose precision.
        variances = np.where(z > 8 + 2 * std, compute_untransformed_variance(mean, variance, scale), second - first**2)
    return first.clip(min=0), variances.clip(min=0)


def check_scales(argument: str, scales: Mapping[Node, Any], continuous_nodes: Collection[Node]) -> None:
    """Raise ``LCIError`` unless ``scales``, the value of ``argument``, maps continuous nodes to positive numbers."""
    if invalid_nodes := [node for node in scales if node not in continuous_nodes]:
        raise LCIError(
            f"{argument} names {format_names(invalid_nodes)}, but only a continuous variable of a generalized linear "
            "network can be transformed."
        )
    for node, scale in scales.items():
        if not (is_number(scale) and 0 < scale < np.inf):
            raise LCIError(f"In {argument}, the scale of {node!r} must be a finite, positive number, not {scale!r}.")


def allows_point_masses(transform: Any) -> bool:
    """Return False if the valid argument ``transform`` is False, which models every continuous column as normal."""
    return isinstance(transform, Mapping) or bool(transform)


def resolve_transform(
    transform: Any, nodes: Sequence[Node], discrete_nodes: Collection[Node]
) -> dict[int, float] | None:
    """Return the scales of the argument ``transform`` by index in ``nodes``, or None if they are to be selected."""
    if isinstance(transform, bool | np.bool_):
        return None if transform else {}
    if not isinstance(transform, Mapping):
        raise TypeError(f"transform must be True, False or a dict from columns to scales, not {transform!r}.")
    check_scales("transform", transform, [node for node in nodes if node not in discrete_nodes])
    return {v: float(transform[node]) for v, node in enumerate(nodes) if node in transform}
