"""Arithmetic, functions, comparisons and conversions."""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from operators.rows import LITERT, RUNTIME, TFLM, Case, Tensor, constant

SHAPE = (1, 3, 9, 11)
"""Room for every byte, and no multiple of a vector's lanes."""
FLOAT, BYTES, NARROW = ["float32"], ["int8", "uint8"], ["int8", "uint8", "int16"]
NONE, RELU, RELU_N1_TO_1, RELU6 = range(4)
rng = np.random.default_rng(5)


def tensor(type, reach=4.0, shape=SHAPE, span=None, zero_point=None):
    """A narrow integer is quantized to cover about -reach to reach."""
    if type not in NARROW:
        return Tensor(type, shape, span=span or ((-1000, 1000) if type.startswith("int") else None))
    if zero_point is None:
        zero_point = 0 if type == "int16" else int(rng.integers(-40, 40)) + 128 * (type == "uint8")
    steps = 32768 if type == "int16" else 128
    return Tensor(type, shape, reach * rng.uniform(0.7, 1.3) / steps, zero_point, span=span)


def fixed(x):
    return replace(x, value=x.draw(rng))


def positive(type):
    x = tensor(type, zero_point=-128 if type == "int8" else 0)
    return replace(x, span={"float32": (0.01, 50), "int8": (-127, 127), "int16": (1, 32767)}[type])


def unary(operator, types, oracle=RUNTIME, options=None, reach=4.0, make=tensor, label=""):
    return [Case(operator, [make(type)], [tensor(type, reach)], options, oracle, label) for type in types]


def binary(operator, types, oracle=RUNTIME, options=None, reach=6.0, second=(11,), span=None, label=""):
    return [
        Case(
            operator,
            [tensor(type), tensor(type, 2.5, second, span)],
            [tensor(type, reach)],
            options,
            oracle,
            label,
        )
        for type in types
    ]


def arithmetic():
    types = [*FLOAT, *NARROW, "int32", "int64"]
    for operator, options in (
        ("ADD", lambda activation: schema.AddOptionsT(activation, False)),
        ("SUB", lambda activation: schema.SubOptionsT(activation, False)),
        ("MUL", schema.MulOptionsT),
    ):
        yield from binary(operator, types, options=options(NONE), second=SHAPE)
        yield from binary(operator, types[:-1], options=options(RELU6), label="broadcast relu6")
        yield from binary(operator, FLOAT, options=options(RELU_N1_TO_1), second=(3, 1, 1), label="by rows")
        scalar = fixed(tensor("int8", shape=()))
        yield Case(operator, [scalar, tensor("int8")], [tensor("int8", 8)], options(RELU), label="scalar")
    for operator, options in (
        ("ADD", schema.AddOptionsT(NONE, True)),
        ("SUB", schema.SubOptionsT(NONE, True)),
    ):
        a, b, result = (Tensor("int16", SHAPE, 2.0**power) for power in (-12, -15, -12))
        yield Case(operator, [a, b], [result], options, label="powers of two")
        yield Case(operator, [a, b], [result], None, label="powers of two with no options")
    for span in ((1, 9), (-9, -1)):
        yield from binary("DIV", [*FLOAT, "int32"], options=schema.DivOptionsT(), span=span)
        yield from binary("FLOOR_DIV", [*FLOAT, "int8", "int16", "int32"], span=span)
        yield from binary("FLOOR_MOD", [*FLOAT, "int8", "int16", "int32", "int64"], span=span)
    for type, oracle, zero in (("int8", TFLM, 0), ("uint8", RUNTIME, 128)):
        for span in ((zero + 4, zero + 127), (zero - 128, zero - 4)):
            a, b = (
                Tensor(type, SHAPE, 0.11, zero + 5),
                Tensor(type, SHAPE, 0.02, zero + 3 * np.sign(span[0] - zero), span=span),
            )
            yield Case("DIV", [a, b], [Tensor(type, SHAPE, 0.07, zero - 9)], schema.DivOptionsT(), oracle)
        a, b = (
            Tensor(type, (100, 11), 0.03, zero),
            Tensor(type, (11,), 0.03, zero, span=(zero + 8, zero + 48)),
        )
        yield Case("DIV", [a, b], [a], schema.DivOptionsT(), oracle, "halves")
    for operator in ("MAXIMUM", "MINIMUM"):
        for type in types:
            x = tensor(type)
            yield Case(operator, [x, replace(x, shape=(11,))], [x])
    yield from binary("SQUARED_DIFFERENCE", [*FLOAT, "int32", "int8"], reach=30)
    yield from binary("SQUARED_DIFFERENCE", ["int16"], TFLM, reach=30)
    yield Case("POW", [positive("float32"), tensor("float32")], [tensor("float32")])
    yield Case("POW", [tensor("int32", span=(-9, 9)), tensor("int32", span=(0, 9))], [tensor("int32")])
    for exponent in (2, 3, -3):
        x = tensor("float32", span=(-3, -0.5))
        yield Case("POW", [x, constant(exponent, "float32")], [x], label=f"to {exponent}")
    for type, slope, oracle in (
        *((each, each, RUNTIME) for each in (*FLOAT, *BYTES)),
        ("int16", "int8", TFLM),
    ):
        yield Case(
            "PRELU", [tensor(type), fixed(tensor(slope, 0.8, (1, 1, 11)))], [tensor(type, 3)], oracle=oracle
        )
    for type, oracle in (("float32", RUNTIME), ("int32", RUNTIME), ("int8", TFLM)):
        yield Case("ADD_N", [tensor(type)] * 3, [tensor(type, 9)], oracle=oracle)


def functions():
    yield from unary("ABS", [*FLOAT, "int8", "int16", "int32"], reach=3)
    yield from unary("NEG", [*FLOAT, "int32", "int64"])
    yield from unary("SIGN", [*FLOAT, "int32"], LITERT)
    for operator in ("FLOOR", "SQUARE", "SIN", "COS"):
        yield from unary(operator, FLOAT)
    for operator in ("CEIL", "ROUND"):
        yield from unary(operator, FLOAT, TFLM, make=lambda type: tensor(type, span=(-74, 74)))
    yield from unary("EXP", [*FLOAT, "int8", "int16"], reach=30)
    for operator in ("LOG", "SQRT"):
        yield from unary(operator, FLOAT, make=positive)
        yield from unary(operator, ["int8", "int16"], LITERT, make=positive)
    yield from unary("RSQRT", [*FLOAT, "int8"], make=positive)
    for span in ((1, 297), (1, 32767)):
        yield Case(
            "RSQRT", [Tensor("int16", SHAPE, 0.001, span=span)], [Tensor("int16", SHAPE, 0.001)], oracle=TFLM
        )
    yield from unary("ELU", [*FLOAT, "int8"], TFLM)
    for approximate, label in ((False, "erf"), (True, "tanh")):
        yield from unary("GELU", FLOAT + BYTES, RUNTIME, schema.GeluOptionsT(approximate), label=label)
        yield from unary("GELU", ["int16"], LITERT, schema.GeluOptionsT(approximate), label=label)
    yield from unary("HARD_SWISH", FLOAT + BYTES)
    for reach in (0.5, 40):
        yield from unary("HARD_SWISH", ["int8"], reach=reach, make=lambda type, r=reach: tensor(type, r))
    for alpha in (0.2, -1.7):
        yield from unary("LEAKY_RELU", FLOAT + NARROW, options=schema.LeakyReluOptionsT(alpha))
    for operator in ("RELU", "RELU6"):
        yield from unary(operator, FLOAT + NARROW, reach=7, make=lambda type: tensor(type, 9))
    yield from unary("RELU_N1_TO_1", FLOAT + BYTES, reach=1.5)
    yield from unary("RELU_0_TO_1", FLOAT + BYTES, LITERT, reach=1.5)
    x = tensor("int8")
    yield Case("RELU", [x], [x], label="same scale")
    for operator, scale, zero in (("LOGISTIC", 1 / 256, -128), ("TANH", 1 / 128, 0)):
        yield from unary(operator, FLOAT)
        for type in BYTES:
            yield Case(
                operator, [tensor(type, 7)], [Tensor(type, SHAPE, scale, zero + 128 * (type == "uint8"))]
            )
        for step in (2**-12, 2**-11, 0.00037, 0.00002):
            yield Case(operator, [Tensor("int16", SHAPE, step)], [Tensor("int16", SHAPE, 2**-15)])


def logic():
    truth = Tensor("bool", SHAPE)
    for operator in ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"):
        for type in (*FLOAT, *BYTES, "int32", "int64"):
            a, b = (
                tensor(type, shape=shape, span=None if type in BYTES else (-3, 3)) for shape in (SHAPE, (11,))
            )
            yield Case(operator, [a, b], [truth])
    x = tensor("int8", span=(-3, 3))
    yield Case("GREATER", [x, x], [truth], label="same scale")
    yield Case("EQUAL", [tensor("float32", span=(-74, 74)), constant(0, "float32")], [truth], label="zero")
    for operator, oracle in (
        *(("EQUAL", RUNTIME), ("GREATER_EQUAL", RUNTIME), ("LESS", RUNTIME)),
        *(("GREATER", LITERT), ("NOT_EQUAL", LITERT), ("LESS_EQUAL", LITERT)),
    ):
        yield Case(operator, [tensor("int16", span=(-60, 60)) for _ in range(2)], [truth], oracle=oracle)
    for operator in ("EQUAL", "NOT_EQUAL", "LOGICAL_AND", "LOGICAL_OR"):
        yield Case(operator, [truth, replace(truth, shape=(11,))], [truth])
    yield Case("LOGICAL_NOT", [truth], [truth])
    for type in (*FLOAT, *NARROW, "int32", "int64", "bool"):
        x = tensor(type)
        yield Case("SELECT_V2", [Tensor("bool", (9, 1)), x, replace(x, shape=(11,))], [x])
        yield Case("SELECT", [truth, x, x], [x])
    x = tensor("float32", shape=(5, 5))
    yield Case("SELECT", [Tensor("bool", (5,)), x, x], [x], label="by rows")


def conversions():
    types = [*FLOAT, *NARROW, "int32", "int64", "bool"]
    for source in types:
        for result in types:
            if source != result and {source, result} & {"float32", "int32"}:
                span = (0 if result == "uint8" else -100, 100) if source == "float32" else None
                yield Case("CAST", [Tensor(source, (3, 7), span=span)], [Tensor(result, (3, 7))])
    for type in NARROW:
        yield Case("QUANTIZE", [tensor("float32")], [tensor(type, 3)])
        yield Case("DEQUANTIZE", [tensor(type)], [tensor("float32")])
    for type, zero in (("int8", -128), ("uint8", 0), ("int16", 0)):
        yield Case(
            "DEQUANTIZE", [Tensor(type, (1, 12), 1 / 256, zero)], [Tensor("float32", (1, 12))], label="by 256"
        )
    for scale in (0.5, 0.1):
        ties = tensor("float32", span=(-148 * scale / 2, 148 * scale / 2))
        yield Case("QUANTIZE", [ties], [Tensor("int8", SHAPE, scale, 3)], label="halves")
    for source, result, oracle in (
        *((source, result, RUNTIME) for source in BYTES for result in BYTES),
        *(("int16", result, RUNTIME) for result in ("int8", "int16", "int32")),
        ("int8", "int16", TFLM),
        ("int8", "int32", TFLM),
        ("int32", "int8", RUNTIME),
        ("int32", "int16", RUNTIME),
    ):
        x, y = (
            Tensor(t, SHAPE, 1e-5, span=(-(10**6), 10**6)) if t == "int32" else tensor(t)
            for t in (source, result)
        )
        yield Case("QUANTIZE", [x], [y], oracle=oracle)
    yield Case(
        "QUANTIZE", [Tensor("uint8", SHAPE, 0.1, 131)], [Tensor("int8", SHAPE, 0.1, 3)], label="offset"
    )
    for type in (*FLOAT, "int8", "int32", "int64"):
        x = tensor(type, shape=(2, 3))
        yield Case("ZEROS_LIKE", [x], [x], oracle=TFLM if type == "int8" else RUNTIME)


CASES = [*arithmetic(), *functions(), *logic(), *conversions()]
