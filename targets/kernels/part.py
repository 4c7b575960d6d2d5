"""Pieces from which a kernel is put together, and which work on its scratch as well as on its tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tinykiln.cores import Counts
from tinykiln.graph import FeatureLayout, TensorType
from tinykiln.targets.codegen.context import KernelContext, Tensor
from tinykiln.targets.codegen.tir import Expr
from tinykiln.targets.kernel import Kernel, LayerSpec
from tinykiln.targets.microkernel import AsmBlock
from tinykiln.targets.operand import Operand


@dataclass(frozen=True)
class Part:
    emit: Callable[..., None]
    """Takes the context, and then the addresses of its inputs and its output."""
    counts: Counts
    code_size: int
    constants: int = 0

    @classmethod
    def of_kernel(cls, kernel: Kernel, spec: LayerSpec, constants: int) -> "Part":
        """The kernel has one step, and no scratch."""

        def emit(context: KernelContext, *addresses: Expr) -> None:
            places = zip(kernel.operands, addresses, strict=True)
            *inputs, output = (Tensor(context.code, x, context.code.let(at), None) for x, at in places)
            kernel.emit(replace(context, step=0, inputs=tuple(inputs), output=output))

        counts, size = kernel.counts + -spec.overheads.step, kernel.flash - constants
        return cls(emit, counts + Counts(code_bytes=size), size, constants)

    @classmethod
    def of_block(cls, block: AsmBlock, spec: LayerSpec) -> "Part":
        counts = block.counts() + spec.overheads.gemm_call
        return cls(lambda context, *addresses: context.code.run(block, *addresses), counts, block.size)


def in_a_loop(parts: Sequence[Part], passes: int, spec: LayerSpec) -> Counts:
    is_cached = sum(part.code_size for part in parts) <= spec.target.code_cache
    return sum((part.counts for part in parts), Counts(4)).repeated(passes, is_cached)


def single_row(type: TensorType, shape: Sequence[int], strides: Sequence[int]) -> Operand:
    """A few axes as an operand that one step takes whole."""
    return Operand(type, FeatureLayout((1, 1, *shape), (0, 0, *strides)), alignment=1)
