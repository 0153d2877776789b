"""Annotated Python functions as native code, compiled by numba on first use and cached on disk.

A function's annotations are its native signature. Pointers, ints and floats are all 8 bytes and
named tuples are laid out flat, so any argument list travels as one pointer to a row of words.
"""

import contextlib
import functools
import hashlib
import threading
import types as python_types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, SupportsFloat, TypeVar, get_origin, get_type_hints

import llvmlite.binding
import numba
from llvmlite import ir
from numba import types
from numba.extending import register_jitable

from darknet_py.arrays import A
from darknet_py.device.jit_cache import compile_cached
from darknet_py.device.numba_private import (
    InlinedOnly,
    call,
    call_address,
    cpu_features,
    define,
    fields,
    optimisation_level,
    read,
    stack_record,
)
from darknet_py.errors import compiling

F = TypeVar("F", bound=Callable[..., Any])
Emitter = Callable[..., Any]  # (an llvmlite IRBuilder, the arguments as LLVM values) -> LLVM value or None


class Pointer:
    """In native code: an address with C's arithmetic and no bounds checks."""

    def __add__(self, offset: int) -> Self: ...
    def __getitem__(self, index: int) -> Any: ...
    def __setitem__(self, index: int, value: SupportsFloat) -> None: ...


class Floats(Pointer): ...


class Ints(Pointer): ...


class Words(Pointer): ...


NATIVE: dict[Any, Any] = {
    int: types.int64,
    float: types.float64,
    type(None): types.void,
    Floats: types.CPointer(types.float32),
    A: types.CPointer(types.float32),
    Ints: types.CPointer(types.int32),
    Words: types.CPointer(types.int64),
}
OPTIONS = {"error_model": "numpy", "_nrt": False}  # no exceptions and no reference counts

# numba's cache watches one file per function, but ours are built from several, and from the CPU's features.
PACKAGE = Path(__file__).parents[3]
COMPILED_IN = [
    *sorted(PACKAGE.glob("device/cpu/**/*.py")),
    PACKAGE / "device/arguments.py",
    PACKAGE / "device/numba_private.py",
    PACKAGE / "device/toom_cook.py",
    PACKAGE / "arrays.py",
    PACKAGE / "boxes.py",
]
FEATURES = cpu_features()
_VERSION = hashlib.sha256(b"".join(path.read_bytes() for path in COMPILED_IN) + str(FEATURES).encode()).hexdigest()
_lock = threading.RLock()
_routines: dict[Any, tuple[Callable[..., Any], Callable[..., Any]]] = {}  # what callers name: function, native body


def native_type(annotation: Any) -> Any:
    if annotation in NATIVE:
        return NATIVE[annotation]
    record = get_origin(annotation) or annotation
    return types.BaseTuple.from_types([native_type(field) for field in get_type_hints(record).values()], record)


def signature(function: Callable[..., Any]) -> Any:
    *arguments, result = map(native_type, get_type_hints(function).values())
    return result(*arguments)


def emits(emitter: Emitter) -> Callable[[F], F]:
    """Give a bodiless function its body as LLVM instructions, emitted at each call."""

    def decorate(function: F) -> F:
        define(function, lambda *_: signature(function), lambda _, builder, __, args: emitter(builder, *args))
        return function

    return decorate


@contextlib.contextmanager
def emit_loop(b: ir.IRBuilder, end: Any, start: Any = 0, step: int = 1) -> Iterator[Any]:
    """Yields the index. The loop is never unrolled: these are short or fat, and that only adds to their set-up."""
    start = end.type(start) if isinstance(start, int) else start
    with b.if_then(b.icmp_signed("<", start, end), likely=True):
        before, body, after = b.block, b.append_basic_block("loop"), b.append_basic_block("done")
        b.branch(body)
        b.position_at_end(body)
        index = b.phi(end.type)
        index.add_incoming(start, before)
        yield index
        following = b.add(index, end.type(step), flags=["nsw"])
        index.add_incoming(following, b.block)
        hint = b.module.add_metadata([ir.MetaDataString(b.module, b.module.get_unique_name("loop"))])
        hint.operands = hint, b.module.add_metadata(["llvm.loop.unroll.disable"])  # a loop's node starts with itself
        b.cbranch(b.icmp_signed("<", following, end), body, after).set_metadata("llvm.loop", hint)
        b.position_at_end(after)


def emit_opaque(b: ir.IRBuilder, pointer: Any) -> Any:
    """The same pointer, of unknown origin. LLVM would turn the offsets from it into a chain of dependent additions."""
    return b.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0", [pointer], True)


def inline(function: F) -> F:
    """A helper that is compiled into each of its callers. Python cannot call it."""
    no_wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled: F = numba.njit(forceinline=True, pipeline_class=InlinedOnly, **no_wrappers, **OPTIONS)(function)
    return compiled


def jitable(function: F) -> F:
    """A helper that both Python and native code call, so that a launcher and its kernel agree on a size."""
    registered: F = register_jitable(**OPTIONS)(function)
    return registered


def _entry(words: Words, head: Words) -> None:
    """What every native function looks like from outside. `load` supplies these two globals."""
    body(*unpack(words, head))  # type: ignore[name-defined]  # noqa: F821


def _unpacker(name: str, arguments: tuple[Any, ...], headed: bool) -> Callable[..., Any]:
    """Reads the arguments from `words`; if `headed`, the first one from `head` instead."""

    def unpack() -> None: ...

    def lowering(context: Any, builder: ir.IRBuilder, sig: Any, pointers: list[ir.Value]) -> Any:
        def read_record(pointer: ir.Value, kinds: tuple[Any, ...]) -> Any:
            record = ir.LiteralStructType([context.get_value_type(kind) for kind in kinds])
            return fields(builder, read(builder, pointer, record))

        values = read_record(pointers[1], arguments[:headed]) + read_record(pointers[0], arguments[headed:])
        return context.make_tuple(builder, sig.return_type, values)

    def typing(*pointers: Any) -> Any:
        compiling()  # only a miss in the cache gets here
        return types.Tuple(arguments)(*pointers)

    unpack.__qualname__ = unpack.__name__ = f"unpack_{name}"
    define(unpack, typing, lowering)
    return unpack


def _name(function: Callable[..., Any]) -> str:
    """Its symbol, and the name of its files in the cache. Windows limits their paths to 260 characters."""
    return "k" + hashlib.sha256(f"{function.__module__} {function.__name__} {_VERSION}".encode()).hexdigest()[:12]


@functools.cache
def _link(function: Any) -> None:
    """Load the routines that a function calls, itself or through helpers. Cached code needs them too."""
    for callee in filter(callable, map(function.__globals__.get, function.__code__.co_names)):
        if callee in _routines:
            _compile(*_routines[callee], False)
        elif hasattr(callee, "py_func"):
            _link(callee.py_func)


@functools.cache  # also keeps the machine code alive
def _compile(function: Callable[..., Any], body: Callable[..., Any], headed: bool) -> Any:
    _link(function)
    name = _name(function)
    scope = {"__name__": __name__, "body": body, "unpack": _unpacker(name, signature(function).args, headed)}
    entry = python_types.FunctionType(_entry.__code__, scope, name)
    entry.__qualname__ = name
    with optimisation_level(2):  # level 3 takes twice as long to unroll and split loops that are vectors already
        compiled = compile_cached(functools.partial(numba.cfunc, signature(_entry), **OPTIONS), entry)
    llvmlite.binding.add_symbol(name, compiled.address)
    return compiled


def load(function: Callable[..., None], headed: bool = False) -> Any:
    """The function as a numba cfunc with `_entry`'s signature."""
    with _lock:
        return _compile(function, _inlined(function), headed)


_inlined = functools.cache(inline)


def routine(emitter: Emitter | None = None) -> Callable[[F], F]:
    """A large helper that is compiled once and called by name. An emitter stands in for its body."""

    def decorate(function: F) -> F:
        body = emits(emitter)(function) if emitter else inline(function)

        def emit_call(builder: ir.IRBuilder, *args: ir.Value) -> None:
            words = stack_record(builder, args)
            call(builder, _name(function), ir.VoidType(), words, words)

        caller: Any = functools.wraps(function)(lambda *_: None)
        define(caller, lambda *_: signature(function), lambda _, builder, __, args: emit_call(builder, *args))
        _routines[caller] = function, body
        return caller  # type: ignore[no-any-return]

    return decorate


def indirect(prototype: F) -> F:
    """Make a bodiless function call the routine whose address is its first argument, with the other arguments."""

    def emit_call(builder: ir.IRBuilder, address: ir.Value, *args: ir.Value) -> None:
        words = stack_record(builder, args)
        call_address(builder, address, words, words)

    return emits(emit_call)(prototype)


def routine_address(caller: Callable[..., Any]) -> int:
    """For a kernel that calls the routine by `indirect`. It is compiled now, if it has to be."""
    with _lock:
        address: int = _compile(*_routines[caller], False).address
    return address
