"""The base class and helper functions of the immutable structure types."""

from collections.abc import Iterable, Sequence

_MAX_DISPLAYED_ITEMS = 40


class ImmutableValue:
    """An immutable object that is compared and hashed by ``get_comparison_key()``.

    Users' pickles contain instances of the subclasses, so their modules, class names, stored attributes and cached
    properties must not be renamed.
    """

    def get_comparison_key(self) -> object:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.get_comparison_key() == other.get_comparison_key()

    def __hash__(self) -> int:
        return hash(self.get_comparison_key())

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"Can't set {name!r}: {type(self).__name__} is immutable. Create a new instance.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"Can't delete {name!r}: {type(self).__name__} is immutable. Create a new instance.")


def join_truncated(items: Sequence[str], separator: str = ", ") -> str:
    """Join ``items`` for a ``repr``, replacing those after the first ``_MAX_DISPLAYED_ITEMS`` with their count."""
    text = separator.join(items[:_MAX_DISPLAYED_ITEMS])
    omitted_count = len(items) - _MAX_DISPLAYED_ITEMS
    return f"{text}{separator}… ({omitted_count:,} more)" if omitted_count > 0 else text


def to_ordered_tuple[Item](variables: Iterable[Item]) -> tuple[Item, ...]:
    """Return a user's collection ``variables`` as a tuple whose order does not depend on the hash seed."""
    if isinstance(variables, str | bytes) or not isinstance(variables, Iterable):
        raise TypeError(f"Expected a collection of variables, not {variables!r}. For one variable: [{variables!r}].")
    return tuple(sorted(variables, key=repr) if isinstance(variables, set | frozenset) else variables)
