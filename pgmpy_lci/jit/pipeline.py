"""Numba pipelines that optimize a kernel and emit its machine code once, together with all its callees.

By default Numba optimizes and emits each function with its callees linked in, so a function is processed once for each
level of the call graph above it. The libraries here override private methods of Numba's. If Numba lacks one of them,
the pipelines use its default library, which only compiles more slowly.
"""

from typing import Any, ClassVar

from llvmlite import binding, ir
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

_CAN_OVERRIDE_LIBRARY = all(
    hasattr(JITCodeLibrary, name)
    for name in ("_optimize_functions", "_optimize_final_module", "_finalize_final_module", "_get_module_for_linking")
)
_MANGLED_PACKAGE_NAME = "_ZN9pgmpy_lci"


class _CalleeLibrary(JITCodeLibrary):
    """The unoptimized LLVM module of a function that is only linked into kernels."""

    _final_module: Any

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        # This call caches the module for the callers. Numba writes to the function's environment pointer, a common
        # symbol, so those symbols are all that is emitted.
        linked_module = self._get_module_for_linking()
        stub_module = self.codegen._create_empty_module(self.name)
        pointer_type = ir.IntType(8).as_pointer()
        for variable in linked_module.global_variables:
            if variable.linkage == binding.Linkage.common:
                stub_variable = ir.GlobalVariable(stub_module, pointer_type, variable.name)
                stub_variable.linkage, stub_variable.initializer = "common", pointer_type(None)
        self._final_module = binding.parse_assembly(str(stub_module))
        super()._finalize_final_module()


class _KernelLibrary(JITCodeLibrary):
    """The LLVM module of a kernel and its callees."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        # Internal linkage lets LLVM remove the callees' unused arguments, such as most fields of an array.
        # The decorators decide which of this package's functions are inlined.
        for function in self._final_module.functions:
            if function.linkage == binding.Linkage.linkonce_odr:
                if function.name.startswith(_MANGLED_PACKAGE_NAME) and b"alwaysinline" not in b"".join(
                    function.attributes
                ):
                    function.add_function_attribute("noinline")
                function.linkage = binding.Linkage.internal
        pass_manager, pass_builder = self.codegen._module_pass_manager()
        pass_manager.run(self._final_module, pass_builder)


class _MemoizingTypingContext:
    """A typing context that resolves each call once. Type inference revisits every call until it converges."""

    _signatures: ClassVar[dict[Any, Any]] = {}

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, argument_types: Any, keyword_types: Any) -> Any:
        if isinstance(function, types.Dispatcher):  # Numba would compile a callee again for each literal argument
            argument_types = tuple(map(types.unliteral, argument_types))
        if keyword_types:
            return self._context.resolve_function_type(function, argument_types, keyword_types)
        key = (function, *argument_types)
        if (signature := self._signatures.get(key)) is None:
            signature = self._signatures[key] = self._context.resolve_function_type(function, argument_types, {})
        return signature


class _Pipeline(Compiler):
    library_class: ClassVar[type[JITCodeLibrary]]

    def compile_extra(self, function: Any) -> Any:
        if _CAN_OVERRIDE_LIBRARY:
            self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
        self.state.typingctx = _MemoizingTypingContext(self.state.typingctx)
        return super().compile_extra(function)


class CalleePipeline(_Pipeline):
    library_class = _CalleeLibrary


class KernelPipeline(_Pipeline):
    library_class = _KernelLibrary
