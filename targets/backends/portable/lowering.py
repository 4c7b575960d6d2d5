"""TIR that TVM's C generator can write as C with no undefined behaviour.

A kernel's addresses are int32 values, which a pointer may not fit. Here they are virtual: every function
takes `memory`, the table of the blocks that they stand for. Whatever C leaves undefined or TVM prints
inexactly becomes a call of a small function in model.c.j2.
"""

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import tvm_ffi
from tvm import ir, tirx

from tinykiln.targets.codegen.module import address_function
from tinykiln.targets.codegen.tir import OPAQUE, Expr

_GUARDED = {
    tirx.Min: "min",
    tirx.Max: "max",
    tirx.Div: "divide",
    tirx.Mod: "remainder",
    tirx.LShift: "shift_left",
    tirx.RShift: "shift_right",
    # Compilers warn of a comparison whose result is known, which a layer's shape often makes it.
    **{kind: kind.__name__.lower() for kind in (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE)},
}
_WRAPPING = {tirx.Add: "add", tirx.Sub: "subtract", tirx.Mul: "multiply"}


def _type(value: Expr) -> str:
    return str(value.ty.dtype)


def _helper(result: str, name: str, *arguments: Expr) -> Expr:
    return tirx.call_extern(result, f"tk_{name}", *arguments)


def lowered(function: Any, own: Collection[str], dropped: Collection[str]) -> Any:
    """`own` are the functions that take `memory` too. Calls of those in `dropped` are left out."""
    return _Lowering(own, dropped).function(function)


class _Lowering:
    def __init__(self, own: Collection[str], dropped: Collection[str]) -> None:
        self._own, self._dropped = own, dropped
        self._memory = tirx.Var("memory", "handle")
        self._places: dict[Expr, tuple[Expr, Expr]] = {}
        """Each buffer's block of memory, and its offset there."""
        self._variables: dict[Expr, Expr] = {}
        self._stores: Counter[Expr] = Counter()
        self._indices: set[Expr] = set()
        """The variables that hold nothing computed from data."""
        self._address: Expr = None

    def function(self, function: Any) -> Any:
        tvm_ffi.structural_walk(
            function.body, (tirx.BufferStore, lambda store: self._stores.update([store.buffer]))
        )
        return tirx.PrimFunc([self._memory, *function.params], self._block(function.body), function.ret_type)

    def _block(self, body: Any) -> Any:
        given = body.seq if isinstance(body, tirx.SeqStmt) else [body]
        statements = [new for old in given for new in self._statement(old)]
        return tirx.SeqStmt(statements) if len(statements) > 1 else (statements or [tirx.Evaluate(0)])[0]

    def _statement(self, old: Any) -> list[Any]:
        match old:
            case tirx.Bind():
                widened = old.value.args[0]
                is_cast = isinstance(widened, tirx.Cast)
                self._address = self._value(widened.value if is_cast else widened.astype("int32"))
                return []
            case tirx.DeclBuffer():
                block, offset = tirx.Var("block", "handle"), tirx.Var("offset", "int32")
                self._places[old.buffer] = block, offset
                return [
                    tirx.Bind(block, _helper("handle", "block", self._memory, self._address)),
                    tirx.Bind(offset, _helper("int32", "offset", self._address)),
                ]
            case tirx.AllocBuffer():
                return []
            case tirx.BufferStore():
                return self._store(old.buffer, old.indices[0], self._value(old.value))
            case tirx.For():
                start, extent = self._value(old.min), self._value(old.extent)
                return [tirx.For(old.loop_var, start, extent, old.kind, self._block(old.body))]
            case tirx.While():
                return [tirx.While(self._value(old.condition), self._block(old.body))]
            case tirx.IfThenElse():
                condition, then = self._value(old.condition), self._block(old.then_case)
                otherwise = None if old.else_case is None else self._block(old.else_case)
                return [tirx.IfThenElse(condition, then, otherwise)]
            case tirx.Evaluate() if (
                not isinstance(old.value, ir.Call) or old.value.args[0].value in self._dropped
            ):
                return []
        return [self._value(old)]

    def _store(self, buffer: Expr, index: Expr, value: Expr) -> list[Any]:
        if place := self._places.get(buffer):
            return [
                tirx.Evaluate(_helper("void", f"store_{_type(value)}", *place, self._value(index), value))
            ]
        if self._stores[buffer] == 1:
            self._variables[buffer] = variable = tirx.Var("v", _type(value))
            self._indices |= {variable} if self._is_index(value) else set()
            return [tirx.Bind(variable, value)]
        declared = []
        if buffer not in self._variables:
            cell = tirx.decl_buffer((1,), _type(value), "cell", layout=None)
            self._variables[buffer] = tirx.BufferLoad(cell, [0])
            declared.append(tirx.AllocBuffer(cell))
        return [*declared, tirx.BufferStore(self._variables[buffer].source, value, [0])]

    def _is_index(self, value: Expr) -> bool:
        """Such arithmetic cannot overflow, and compilers follow it through a loop only if it is signed."""
        if type(value) in _WRAPPING:
            return self._is_index(value.a) and self._is_index(value.b)
        if isinstance(value, tirx.Var):
            return value.name != "v" or value in self._indices
        return isinstance(value, tirx.IntImm)

    def _value(self, value: Any) -> Any:
        return tvm_ffi.structural_map(
            value,
            [
                (ir.TensorLoad, self._load),
                (ir.Call, self._call),
                (tirx.Cast, _cast),
                (tirx.FloatImm, _float),
                (tuple(_GUARDED), _guarded),
                (tuple(_WRAPPING), self._wrapping),
            ],
        )

    def _load(self, load: Expr) -> Expr:
        if not (place := self._places.get(load.source)):
            return self._variables[load.source]
        if _type(load) == "int8x4":
            return _helper("int32", "load_four_bytes", *place, load.indices[0].base)
        return _helper(_type(load), f"load_{_type(load)}", *place, load.indices[0])

    def _call(self, call: Expr) -> Expr:
        first, *arguments = call.args
        if call.op.name.endswith("reinterpret"):
            is_same = _type(first) == _type(call)
            return first if is_same else _helper(_type(call), f"{_type(first)}_as_{_type(call)}", first)
        if first.value == OPAQUE:
            return arguments[0]
        if first.value == address_function():
            return _helper("int32", "constants_address")
        return tirx.call_extern("void", first.value, *[self._memory] * (first.value in self._own), *arguments)

    def _wrapping(self, value: Expr) -> Expr:
        if _type(value) not in ("int32", "int64") or self._is_index(value):
            return value
        return _helper(_type(value), f"{_WRAPPING[type(value)]}_{_type(value)}", value.a, value.b)


def _guarded(value: Expr) -> Expr:
    return _helper(_type(value), f"{_GUARDED[type(value)]}_{_type(value.a)}", value.a, value.b)


def _cast(value: Expr) -> Expr:
    if _type(value.value) != "float32" or "int" not in _type(value):
        return value
    wide = _type(value) if _type(value) in ("int64", "uint32") else "int32"
    return _helper(wide, f"float32_to_{wide}", value.value).astype(_type(value))


def _float(value: Expr) -> Expr:
    """TVM would print seven digits."""
    bits = int(np.float32(value.value).view(np.uint32))
    return _helper("float32", "uint32_as_float32", tirx.const(bits, "uint32"))
