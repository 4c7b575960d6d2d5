"""Masks and layer norms, as exporters spell them, become int8 and keep their meaning."""

import numpy as np
import pytest

from support.onnx_cases import Case, noise
from tinykiln import ops
from tinykiln.formats import load_model

KEPT = np.tril(np.ones((6, 6), bool))
MASKS = {
    "added": "m = Add(a, mask)",
    "filled": "m = Where(kept, a, low)",
    "filled, then scaled": "f = Where(kept, a, low)  m = Div(f, two)",
    "added twice": "f = Add(mask, a)  m = Add(f, mask)",
    "computed": "d = Less(x, limit)  c = Cast<to=1>(d)  k = Mul(c, low)  m = Add(a, k)",
}


def operators(case):
    return [(type(node.op), node.output.element_type.value) for node in load_model(case.saved).layers]


@pytest.mark.sampled
@pytest.mark.parametrize("low", [-np.inf, -1e9])
@pytest.mark.parametrize("spelling", MASKS)
def test_a_masked_softmax_is_int8(tmp_path, spelling, low):
    low = max(low, -3e38) if spelling == "computed" else low
    text = f"(float[1,6,6] x) => (y) {{ a = MatMul(x, w)  {MASKS[spelling]}  y = Softmax(m) }}"
    constants = {
        "w": (6, 6),
        "kept": KEPT,
        "mask": np.where(KEPT, 0, low),
        "low": low,
        "two": 2.0,
        "limit": 0.0,
    }
    x = noise(60, 6, 6)
    x += 0.1 * np.sign(x)
    x[..., 0] = 1  # no row is wholly masked
    case = Case(tmp_path, text, x, **{name: each for name, each in constants.items() if name in text})
    case.quantize()
    assert (ops.Softmax, "int8") in operators(case)
    wanted, got = case.run(case.x)
    assert got[wanted == 0].max() == 0
    assert (wanted - got).std() < 0.03 * wanted.std()


@pytest.mark.parametrize(("spread", "divides"), [(1, False), (100, True)])
def test_a_layer_norm_divides_only_where_its_rows_are_too_unlike(tmp_path, spread, divides):
    text = """(float[1,2,32] x) => (y) {
        s = Mul(x, x)  v = MatMul(s, mean)  e = Add(v, small)  d = Sqrt(e)  y = Div(x, d) }"""
    x = noise(60, 2, 32) * np.array([[1], [spread]])
    case = Case(tmp_path, text, x, mean=np.full((32, 1), 1 / 32), small=1e-5)
    case.quantize(min_fidelity=0.9 * (not divides))
    assert any(kind is ops.Div for kind, _ in operators(case)) == divides
