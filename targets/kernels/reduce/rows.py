"""Sums of bytes that lie side by side, many in each instruction."""

from tinykiln.graph import ElementType
from tinykiln.targets.codegen.tir import Code, Expr, cast, intrinsic, reinterpret
from tinykiln.targets.kernels.movement.moves import groups
from tinykiln.targets.target import Backend

_GROUP = 8
_SIGNS = 0x80808080 - 2**32


def _widths(backend: Backend) -> tuple[int, ...]:
    return (16, 8, 4, 1) if backend.vector_bytes else (4, 1) if backend.intrinsics.add_bytes else (1,)


def sum_cost(backend: Backend, count: int) -> float:
    return 3.5 * sum(divmod(count, _widths(backend)[0]))


def sum_of_bytes(code: Code, address: Expr, count: int, type: ElementType) -> Expr:
    total, start = code.cell(0), 0
    for width in _widths(code.backend):
        memory, length = code.memory(address + start, type.value), (count - start) // width * width
        for offsets in groups(code, length, width, _GROUP >> code.backend.few_registers):
            for value in [memory.raw(offset, width) for offset in offsets]:
                total.set(_added(code, total.value, value, width, type))
        start += length
    in_words = count & -4 if code.backend.intrinsics.add_bytes else 0
    return total.value + in_words * type.limits[0]


def _added(code: Code, total: Expr, value: Expr, width: int, type: ElementType) -> Expr:
    if width == 1:
        return total + cast(value, "int32")
    if not (add_bytes := code.backend.intrinsics.add_bytes):
        return total + intrinsic("llvm.vector.reduce.add", "int32", cast(value, "int32"))
    word = reinterpret("int32", value)
    return add_bytes(word ^ _SIGNS if type is ElementType.INT8 else word, total)
