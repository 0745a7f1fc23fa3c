"""Parsing of JSON, and typed access to its fields. Each error names the path of the invalid field."""

import json
import sys
from collections import Counter
from typing import Any, NamedTuple

from pgmpy_lci.errors import LCIError, format_names

_MAX_EXCERPT_LENGTH = 40


class JsonField(NamedTuple):
    """A parsed value and its path, such as ``cpds.b.variance[0]``. The path of the root is empty."""

    value: Any
    path: str = ""

    def get_member(self, key: str) -> JsonField:
        """Return the member ``key`` of this object, or raise ``LCIError`` if it is absent."""
        if key not in self.to_dict():
            subject = f"The object {self.path}" if self.path else "The top-level object"
            raise LCIError(f"{subject} lacks the field {key!r}.")
        return JsonField(self.value[key], f"{self.path}.{key}" if self.path else key)

    def get_items(self, length: int | None = None, expected: str = "an array") -> list[JsonField]:
        """Return the items of this array, which must have ``length`` items unless ``length`` is None.

        ``expected`` describes a valid value in the error message.
        """
        if not isinstance(self.value, list) or length not in (None, len(self.value)):
            raise self.make_error(expected)
        return [JsonField(item, f"{self.path}[{index}]") for index, item in enumerate(self.value)]

    def to_dict(self) -> dict[str, Any]:
        if not isinstance(self.value, dict):
            raise self.make_error("an object")
        return self.value

    def to_string(self) -> str:
        if not isinstance(self.value, str):
            raise self.make_error("a string")
        return self.value

    def to_strings(self) -> list[str]:
        return [item.to_string() for item in self.get_items(expected="an array of strings")]

    def to_float(self) -> float:
        if not is_finite_number(self.value):
            raise self.make_error("a finite number")
        return float(self.value)

    def make_error(self, expected: str) -> LCIError:
        """Return an error that names the path, the ``expected`` value and an excerpt of the actual value."""
        excerpt = json.dumps(self.value)
        if len(excerpt) > _MAX_EXCERPT_LENGTH:
            excerpt = f"{excerpt[:_MAX_EXCERPT_LENGTH]}..."
        subject = f"The field {self.path}" if self.path else "The top-level value"
        return LCIError(f"{subject} must be {expected}, not {excerpt}.")


def is_finite_number(value: Any) -> bool:
    """Return False for booleans, NaN, infinities, and integers that overflow a float."""
    return type(value) in (int, float) and bool(abs(value) <= sys.float_info.max)


def parse_json(text: str) -> JsonField:
    try:
        return JsonField(json.loads(text, object_pairs_hook=_build_object))
    except json.JSONDecodeError as error:
        raise LCIError(f"Line {error.lineno}: the JSON is malformed ({error.msg}).") from None
    except LCIError:
        raise
    except ValueError:
        raise LCIError(f"The file has an integer of more than {sys.get_int_max_str_digits():,} digits.") from None


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        duplicates = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
        raise LCIError(f"An object has the duplicate key {format_names(duplicates)}. Keep one value for each key.")
    return members
