"""All that we use of numba's private modules and of llvmlite's typed pointers, which llvmlite plans to remove.

A new release of either should need changes here alone. pyproject.toml allows only the releases that were tried.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import llvmlite.binding
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.core.caching import FunctionCache
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

SAFE_CONVERSION = Conversion.safe


def architecture() -> str:
    """The first word of LLVM's target triple: "x86_64" or "aarch64", which Apple calls "arm64"."""
    name: str = llvmlite.binding.get_process_triple().split("-")[0]
    return "aarch64" if name == "arm64" else name


def cpu_features() -> list[str]:
    """What numba compiles for, in LLVM's words: "+avx2", "-avx512f" and so on."""
    listed = numba.config.CPU_FEATURES
    if listed is None:
        listed = codegen.get_host_cpu_features()
    features: list[str] = listed.split(",")
    if architecture() == "aarch64":
        features.append("+neon")  # every such CPU has it, but LLVM lists no features on Apple silicon
    return features


def define(key: Any, typing: Callable[..., Any], lowering: Callable[..., Any], *accepts: Any) -> None:
    """Teach numba a function or operator. `typing` maps argument types to a signature, or to None."""
    template = type("Template", (AbstractTemplate,), {"key": key, "generic": lambda _, args, kws: typing(*args)})
    infer_global(key, types.Function(template))
    lower_builtin(key, *(accepts or [types.VarArg(types.Any)]))(lowering)


@contextlib.contextmanager
def optimisation_level(most: int) -> Iterator[None]:
    """The level is global, so other threads are kept from compiling meanwhile."""
    with global_compiler_lock:
        level = numba.config.OPT
        numba.config.OPT = type(level)(min(level, most))
        try:
            yield
        finally:
            numba.config.OPT = level


class _InlinedLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        """Callers link a copy of the functions. The originals are marked as lying elsewhere, so no code is made."""
        self._shared_module = self._final_module.clone()
        for module, linkage in ((self._shared_module, "linkonce_odr"), (self._final_module, "available_externally")):
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


class InlinedOnly(Compiler):  # type: ignore[misc]
    """A pipeline for functions that run only inside their callers. numba's own would also optimise each by itself and
    make machine code of it, which is a quarter of the time of a first run."""

    def __init__(self, typing: Any, target: Any, _: Any, *others: Any) -> None:
        super().__init__(typing, target, _InlinedLibrary(target.codegen(), "inlined"), *others)


def forget_cached(function: Callable[..., Any]) -> None:
    FunctionCache(function).flush()


def call(b: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value) -> Any:
    """Emit a call to an LLVM intrinsic or a named native function."""
    declared = ir.FunctionType(result, [arg.type for arg in args])
    return b.call(cgutils.get_or_insert_function(b.module, declared, name), args)


def call_address(b: ir.IRBuilder, address: ir.Value, *args: ir.Value) -> None:
    """Emit a call to the function at an integer address, which returns nothing."""
    b.call(pointer_from(b, address, ir.FunctionType(ir.VoidType(), [arg.type for arg in args])), args)


def variable(b: ir.IRBuilder, value: ir.Value) -> Any:
    """A slot on the stack that starts with this value, for `b.load` and `b.store`. LLVM keeps it in a register."""
    return cgutils.alloca_once_value(b, value)


def stack_array(b: ir.IRBuilder, element: ir.Type, count: int) -> Any:
    return cgutils.alloca_once(b, element, size=count)


def stack_record(b: ir.IRBuilder, values: Sequence[ir.Value]) -> Any:
    """A pointer to these values, laid out one after another on the stack."""
    return cast(b, variable(b, cgutils.make_anonymous_struct(b, values)), ir.IntType(8))


def fields(b: ir.IRBuilder, record: ir.Value) -> Any:
    """The members of a tuple, as a list."""
    return cgutils.unpack_tuple(b, record)


def is_nonzero(b: ir.IRBuilder, value: ir.Value) -> Any:
    return cgutils.is_true(b, value)


def cast(b: ir.IRBuilder, pointer: ir.Value, element: ir.Type) -> Any:
    return b.bitcast(pointer, element.as_pointer())


def pointer_from(b: ir.IRBuilder, address: ir.Value, element: ir.Type) -> Any:
    return b.inttoptr(address, element.as_pointer())


def offset(b: ir.IRBuilder, pointer: ir.Value, index: ir.Value, element: ir.Type | None = None) -> Any:
    """The pointer `index` elements further on. They are floats unless another type is given."""
    return b.gep(cast(b, pointer, element or ir.FloatType()), [index])


def read(b: ir.IRBuilder, pointer: ir.Value, kind: ir.Type, align: int | None = None) -> Any:
    return b.load(cast(b, pointer, kind), align=align)


def read_acquire(b: ir.IRBuilder, pointer: ir.Value) -> Any:
    """An atomic load of 64 bits."""
    return b.load_atomic(cast(b, pointer, ir.IntType(64)), "acquire", 8)


def write(b: ir.IRBuilder, pointer: ir.Value, value: ir.Value, align: int | None = None) -> None:
    b.store(value, cast(b, pointer, value.type), align=align)
