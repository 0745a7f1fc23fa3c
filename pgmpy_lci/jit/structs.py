"""Records of arrays and scalars that kernels receive as one pointer.

Numba passes a named tuple by value, as seven or more machine words per array. With many arrays, that dominates both the
compile time and the cost of a call.
"""

import ctypes
import dataclasses
from functools import cache, cached_property
from typing import Any, dataclass_transform

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox
from numba.np.arrayobj import populate_array

_WORD = ir.IntType(64)


@dataclass_transform(frozen_default=True, eq_default=False)
class Struct:
    """Base class of frozen dataclasses whose fields compiled code can read.

    A field is a C-contiguous array, a float, an integer or a bool. Compiled code can modify the elements of an array.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, eq=False)

    @cached_property
    def address(self) -> int:
        """The address of the packed fields, which is valid for the lifetime of this object."""
        return _get_address(self._words)

    @cached_property
    def _numba_type_(self) -> Any:
        field_formats = tuple(
            (name, value.dtype, value.ndim) if isinstance(value, np.ndarray) else (name, _get_scalar_dtype(value), 0)
            for name, value in self.get_fields().items()
        )
        return _build_struct_type(type(self).__name__, field_formats)

    @cached_property
    def _words(self) -> Any:
        """The fields as 64-bit words: a scalar's bits, or an array's address followed by its shape."""
        words: list[int] = []
        for name, value in self.get_fields().items():
            if not isinstance(value, np.ndarray):
                words.append(int(np.float64(value).view(np.int64) if isinstance(value, float) else value))
            elif value.flags.c_contiguous:
                words += (_get_address(value), *value.shape)
            else:
                raise ValueError(f"{type(self).__name__}.{name} must be C-contiguous, but has strides {value.strides}.")
        return np.array(words, dtype=np.int64)

    def get_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__match_args__}  # type: ignore[attr-defined]


def _get_address(array: Any) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # five times faster than ``array.ctypes``
    except TypeError, ValueError:  # the array is read-only or empty
        return array.ctypes.data


def _get_scalar_dtype(value: float) -> type:
    return np.float64 if isinstance(value, float) else np.int64


@cache
def _build_struct_type(class_name: str, field_formats: tuple[tuple[str, Any, int], ...]) -> Any:
    fields, offset = [], 0
    for name, dtype, dimension_count in field_formats:
        element_type = from_dtype(np.dtype(dtype))
        fields.append(
            (name, types.Array(element_type, dimension_count, "C") if dimension_count else element_type, offset)
        )
        offset += 1 + dimension_count
    return _StructType(class_name, tuple(fields))


class _StructType(types.Type):
    def __init__(self, class_name: str, fields: tuple[tuple[str, Any, int], ...]) -> None:
        self._field_layouts = fields
        self.type_and_offset_by_field = {name: (field_type, offset) for name, field_type, offset in fields}
        super().__init__(class_name)

    @property
    def key(self) -> Any:
        return self.name, self._field_layouts


@register_model(_StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, struct_type: Any) -> None:
        super().__init__(manager, struct_type, _WORD.as_pointer())


@infer_getattr
class _StructAttributes(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, struct_type: Any, name: str) -> Any:
        return struct_type.type_and_offset_by_field.get(name, (None,))[0]


@unbox(_StructType)
def _unbox_struct(struct_type: Any, struct: Any, unboxer: Any) -> Any:
    address = unboxer.pyapi.object_getattr_string(struct, "address")
    is_error = cgutils.is_null(unboxer.builder, address)
    pointer = cgutils.alloca_once_value(unboxer.builder, _WORD.as_pointer()(None))
    with unboxer.builder.if_then(unboxer.builder.not_(is_error)):
        unboxer.builder.store(
            unboxer.builder.bitcast(unboxer.pyapi.long_as_voidptr(address), _WORD.as_pointer()), pointer
        )
        unboxer.pyapi.decref(address)
    return NativeValue(unboxer.builder.load(pointer), is_error=is_error)


@lower_getattr_generic(_StructType)
def _load_field(context: Any, builder: Any, struct_type: Any, pointer: Any, name: str) -> Any:
    field_type, offset = struct_type.type_and_offset_by_field[name]

    def load_word(index: int, word_type: Any) -> Any:
        word = builder.load(builder.bitcast(builder.gep(pointer, [_WORD(offset + index)]), word_type.as_pointer()))
        word.set_metadata("invariant.load", builder.module.add_metadata([]))  # no store to an array can change it
        return word

    if not isinstance(field_type, types.Array):
        return load_word(0, context.get_value_type(field_type))
    element_type = context.get_data_type(field_type.dtype)
    shape = [load_word(1 + axis, _WORD) for axis in range(field_type.ndim)]
    strides = [_WORD(context.get_abi_sizeof(element_type))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    array = context.make_array(field_type)(context, builder)
    populate_array(array, load_word(0, element_type.as_pointer()), shape, strides, strides[-1], meminfo=None)
    return array._getvalue()
