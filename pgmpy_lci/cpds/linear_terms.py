"""``LinearCPD``: the members of a CPD that are determined by its slopes and effects."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from pgmpy_lci._types import Node, States
from pgmpy_lci.cpds.protocol import NativeCPD
from pgmpy_lci.errors import LCIError, format_names
from pgmpy_lci.json_fields import JsonField


class LinearCPD(NativeCPD):
    """The base class of the dataclass CPDs that have one additive term for each parent.

    A slope or an effect is a number, or a list with one number for each of several linear predictors.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]
    allows_continuous_parents: ClassVar[bool] = True

    variable: Node
    slopes: Mapping[Node, Any]
    effects: Mapping[Node, Mapping[Any, Any]]

    @property
    def evidence(self) -> list[Node]:
        """The continuous parents, followed by the discrete parents."""
        return [*self.slopes, *self.effects]

    @property
    def variables(self) -> list[Node]:
        return [self.variable, *self.evidence]

    def copy(self) -> Self:
        effects = {u: {s: deepcopy(effect) for s, effect in by_state.items()} for u, by_state in self.effects.items()}
        return replace(self, slopes={u: deepcopy(slope) for u, slope in self.slopes.items()}, effects=effects)

    def get_states(self, node: Node) -> list[Any]:
        return list(self.effects.get(node, ()))

    def drop_parents(self) -> Self:
        return replace(self, slopes={}, effects={})

    def add_parents(self, parents: Sequence[Node], states: States) -> Self:
        zero = np.zeros(self.term_shape)
        slopes = {parent: zero.tolist() for parent in parents if parent not in states}
        effects = {parent: {s: zero.tolist() for s in states[parent]} for parent in parents if parent in states}
        return replace(self, slopes={**self.slopes, **slopes}, effects={**self.effects, **effects})

    @property
    def term_shape(self) -> tuple[int, ...]:
        """The shape of each slope and effect."""
        return ()

    def normalize_terms(self) -> None:
        """Convert NumPy values to numbers and lists, so that CPDs can be compared with ``==``."""
        self._check_mapping("slopes", self.slopes, "continuous parents to coefficients")
        self._check_mapping("effects", self.effects, "discrete parents to dicts")
        for parent, effect_by_state in self.effects.items():
            self._check_mapping(f"effects[{parent!r}]", effect_by_state, "states to effects")
        self.slopes = {parent: np.asarray(slope).tolist() for parent, slope in self.slopes.items()}
        self.effects = {
            parent: {state: np.asarray(effect).tolist() for state, effect in effect_by_state.items()}
            for parent, effect_by_state in self.effects.items()
        }

    def check_terms(self, *other_terms: Any) -> None:
        """Raise ``LCIError`` unless the slopes, the effects and ``other_terms`` are finite and have ``term_shape``."""
        effects = (effect for effect_by_state in self.effects.values() for effect in effect_by_state.values())
        for term in map(np.asarray, (*other_terms, *self.slopes.values(), *effects)):
            if term.shape != self.term_shape or term.dtype.kind not in "fiu" or not np.isfinite(term).all():
                expected = "a finite number"
                if self.term_shape:
                    expected = f"a list of {self.term_shape[0]} finite numbers, one for each state but the first"
                raise LCIError(f"Each term of the CPD of {self.variable!r} must be {expected}, not {term.tolist()!r}.")

    def remove_effects(self, parents: Collection[Node]) -> tuple[Self, Any]:
        """Return the CPD without the discrete ``parents``, and the sum of their mean effects."""
        mean_effect = sum(np.mean(list(self.effects[parent].values()), axis=0) for parent in parents)
        effects = {parent: effect_by_state for parent, effect_by_state in self.effects.items() if parent not in parents}
        return replace(self, effects=effects), mean_effect

    def format_condition(self) -> str:
        return f" | {', '.join(map(str, self.evidence))}" if self.evidence else ""

    def format_terms(self, output: int | None = None) -> list[str]:
        """Return the text of each parent's term. ``output`` selects a predictor if there are several."""

        def format_number(term: Any) -> str:
            return f"{term if output is None else term[output]:.4g}"

        texts = [f"{format_number(slope)}*{parent}" for parent, slope in self.slopes.items()]
        for parent, effect_by_state in self.effects.items():
            effect_texts = (f"{state}: {format_number(effect)}" for state, effect in effect_by_state.items())
            texts.append(f"{parent}[{format_names(effect_texts, formatter=str)}]")
        return texts

    def write_terms(self, parents: Sequence[Node], states: States) -> list[Any]:
        """Return the JSON value of each of ``parents``: its slope, or the list of its states' effects."""
        terms = (
            [self.effects[parent][state] for state in states[parent]] if parent in states else self.slopes[parent]
            for parent in parents
        )
        return [np.asarray(term, dtype=float).tolist() for term in terms]

    def _check_mapping(self, argument: str, value: object, description: str) -> None:
        if not hasattr(value, "items"):  # a pandas Series is accepted too
            raise TypeError(
                f"In the CPD of {self.variable!r}, {argument} must be a dict from {description}, not {value!r}."
            )


def read_terms(
    entry: JsonField, parents: Sequence[Node], states: States, term_shape: tuple[int, ...] = ()
) -> tuple[dict[Node, Any], dict[Node, dict[Any, Any]]]:
    """Return the slopes and the effects that :meth:`LinearCPD.write_terms` wrote in the member "terms" of ``entry``."""
    expected = f"an array of length {len(parents)}, one term per parent"
    slopes, effects = {}, {}
    for parent, term in zip(parents, entry.get_member("terms").get_items(len(parents), expected), strict=True):
        if parent in states:
            state_count, noun = len(states[parent]), "arrays" if term_shape else "numbers"
            items = term.get_items(state_count, f"an array of {state_count} {noun}, one per state of {parent!r}")
            effects[parent] = {s: read_numbers(item, term_shape) for s, item in zip(states[parent], items, strict=True)}
        else:
            slopes[parent] = read_numbers(term, term_shape)
    return slopes, effects


def read_numbers(field: JsonField, shape: tuple[int, ...]) -> Any:
    """Return a number if ``shape`` is empty, and otherwise a list of ``shape[0]`` numbers."""
    if not shape:
        return field.to_float()
    return [item.to_float() for item in field.get_items(shape[0], f"an array of {shape[0]} numbers")]


def check_distinct_states(variable: Node, states: Sequence[Any]) -> None:
    if not states or len(set(states)) < len(states):
        raise LCIError(f"The states of {variable!r} must be a non-empty list of distinct values, not {states!r}.")
