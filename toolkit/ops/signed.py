"""uint8 layers whose input and result are held as int8. The compiler makes them; no file holds one."""

from dataclasses import dataclass

import numpy as np

from tinykiln.graph import Array, ElementType, Node, require
from tinykiln.ops.linear import Conv2D, DepthwiseConv2D, FullyConnected, Linear


@dataclass(frozen=True)
class SignedLinear(Linear):
    """The weights stay uint8, with their zero points."""

    def check(self, node: Node) -> None:
        types = [x.element_type for x in (*node.inputs[:2], node.output)]
        require(
            types == [ElementType.INT8, ElementType.UINT8, ElementType.INT8], "only its weights are uint8"
        )

    def real_multipliers(self, node: Node) -> Array:
        """As in the uint8 layer, a single scale's product is formed in float32."""
        x, weights, _ = node.inputs
        if weights.quantization and len(scales := weights.quantization.scales) == 1:
            return np.array(float(np.float32(x.type.scale) * np.float32(scales[0])) / node.output.type.scale)
        return super().real_multipliers(node)


@dataclass(frozen=True)
class SignedConv2D(SignedLinear, Conv2D):
    pass


@dataclass(frozen=True)
class SignedDepthwiseConv2D(SignedLinear, DepthwiseConv2D):
    pass


@dataclass(frozen=True)
class SignedFullyConnected(SignedLinear, FullyConnected):
    pass


SIGNED: dict[type[Linear], type[SignedLinear]] = {
    Conv2D: SignedConv2D,
    DepthwiseConv2D: SignedDepthwiseConv2D,
    FullyConnected: SignedFullyConnected,
}
