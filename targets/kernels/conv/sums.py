"""Sums of products in TIR, in whichever type a layer accumulates."""

from dataclasses import dataclass

from tinykiln.graph import ElementType
from tinykiln.targets.codegen.tir import Expr, cast, fused_multiply_add
from tinykiln.targets.kernel import LayerSpec
from tinykiln.targets.weights import Filters

_SOFT_FLOAT_COST = 130


@dataclass(frozen=True)
class Sums:
    spec: LayerSpec
    filters: Filters

    @property
    def is_float(self) -> bool:
        return self.filters.element_type is ElementType.FLOAT32

    @property
    def vectors(self) -> bool:
        return self.spec.has_vectors and self.filters.accumulator != "int64"

    def name(self, lanes: int) -> str:
        soft = self.is_float and not self.spec.has_fpu
        kind = "soft float" if soft else self.filters.element_type.value
        return self.spec.named(kind, lanes) + " by int8" * (self.filters.steps is not None)

    @property
    def remark(self) -> str:
        if self.is_float and not self.spec.has_fpu:
            return "there is no FPU, so a quantized model would be many times faster"
        return "beside an NPU, uint8 has no tuned microkernel; convert the model to int8" * (
            self.filters.element_type is ElementType.UINT8
        )

    @property
    def product_cost(self) -> float:
        if self.is_float:
            return 1 if self.spec.has_fpu else _SOFT_FLOAT_COST
        return self.spec.overheads.product * (2 if self.filters.accumulator == "int64" else 1)

    @property
    def load_cost(self) -> float:
        return self.spec.overheads.float_load if self.is_float else self.spec.overheads.integer_load

    @property
    def widening_cost(self) -> float:
        """Of making a float of a hybrid layer's weight."""
        if self.filters.steps is None:
            return 0
        return self.spec.overheads.widening if self.spec.has_fpu else _SOFT_FLOAT_COST / 4

    def add_product(self, total: Expr, x: Expr, weight: Expr) -> Expr:
        if self.is_float:
            fuses, weight = self.spec.has_fpu, cast(weight, "float32")
            return fused_multiply_add(x, weight, total) if fuses else total + x * weight
        if self.filters.accumulator == "int64":
            return total + cast(x * weight, "int64")
        return cast(cast(total, "uint32") + cast(x * weight, "uint32"), "int32")
