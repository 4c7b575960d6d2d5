"""Loop, Scan and If, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest

from support import cores
from support.onnx_models import assert_like_runtime, model, saved
from tinykiln import ops
from tinykiln.errors import InputError, UnsupportedError
from tinykiln.formats import limits, load_model
from tinykiln.formats.onnx import parse, read_model
from tinykiln.formats.source_check import check_against_source
from tinykiln.ops.loop import all_nodes
from tinykiln.passes import simplify

CONSTANTS = {
    **{"zero": 0, "one": 1, "two": 2, "three": 3, "six": 6, "forever": 2**63 - 1, "yes": True, "half": 0.5},
    **{
        "at0": [0],
        "at1": [1],
        "at2": [2],
        "blank": np.zeros((6, 2)),
        "dirty": (6, 2),
        "w": (2, 2),
        "s0": (2,),
    },
}
SIGNATURE = "(float[6, 2] x, int64 n) =>"


def loop(body, count="six", condition="yes", before="", after="", outputs="float[2] last, float[T, 2] ys"):
    """The body makes `next` from the state `s` and the step `i`, and may make `go`."""
    go = "" if "go =" in body else "go = Identity(c)"
    text = f"""{SIGNATURE} ({outputs}) {{ {before}
        [cycle] last, ys = Loop({count}, {condition}, s0) <body = step (int64 i, bool c, float[2] s) =>
            (bool go, float[2] next, float[2] y) {{ {body} {go} y = Tanh(next) }}> {after} }}"""
    return model(text, **CONSTANTS)


def samples(counts=(0, 1, 4, 6)):
    rng = np.random.default_rng(0)
    return [[rng.standard_normal((6, 2), np.float32), np.array(count)] for count in counts]


def loops_of(graph):
    return [node.op for node in all_nodes(graph) if isinstance(node.op, ops.Loop)]


def checked(made, counts=(0, 1, 4, 6)):
    graph = parse(made)
    for form, sample in itertools.product((graph, simplify(graph)), samples(counts)):
        for old, new in zip(graph.outputs, form.outputs, strict=True):
            new.annotations.update(old.annotations)
        assert_like_runtime(made, sample, form)
    return graph


READ = "row = Gather(x, i) next = Add(s, row)"
DECAY = "m = ReduceMax<keepdims = 0>(x) a = Mul(s, half) next = Add(a, m)"
LOOPS = {
    "counted": (loop(READ), 6, True),
    "no condition": (loop(READ, "three", '""'), 3, True),
    "by a counter": (loop(f"{DECAY} j = Add(i, one) go = Less(j, three)", "forever"), 3, True),
    "by a square": (loop(f"{DECAY} j = Mul(i, i) go = LessOrEqual(j, six)", '""'), 4, True),
    "early exit": (loop(f"{READ} t = ReduceMax<keepdims = 0>(next) go = Less(t, half)"), 6, False),
    "data and a counter": (
        loop(f"{DECAY} p = Less(m, half) q = Less(i, two) go = And(p, q)", "forever"),
        3,
        False,
    ),
    "a clamped count": (loop(DECAY, "k", before="k = Min(n, three)"), 3, False),
    "a counted mask": (
        loop(DECAY, "k", before="p = Greater(x, half) q = Cast<to = 7>(p) k = ReduceSum<keepdims = 0>(q)"),
        12,
        False,
    ),
    "a length that indexes": (loop(READ, "n"), 6, False),
    "a computed start": (loop(READ, condition="p", before="p = Greater(n, one)"), 6, False),
    "backward": (loop("j = Add(i, one) k = Neg(j) row = Gather(x, k) next = Sub(row, s)", "three"), 3, True),
    "strided": (
        loop("j = Mul(i, two) k = Add(j, one) row = Gather(x, k) next = Sub(row, s)", "three"),
        3,
        True,
    ),
    "windows": (
        loop(
            """j = Mul(i, two) k = Add(i, one) l = Mul(k, two) a = Unsqueeze(j, at0) b = Unsqueeze(l, at0)
            from = Concat<axis = 0>(a, at0) to = Concat<axis = 0>(b, at2) part = Slice(x, from, to)
            top = ReduceMax<keepdims = 0>(part, at0) next = Sub(top, s)""",
            "three",
        ),
        3,
        True,
    ),
    "a triangle": (
        loop(
            """next = Loop(i, yes, s) <body = inner (int64 j, bool d, float[2] t) => (bool e, float[2] u) {
                row = Gather(x, j) h = MatMul(t, w) v = Add(h, row) u = Tanh(v) e = Identity(d) }>"""
        ),
        6,
        True,
    ),
    "a branch": (
        loop(
            """p = Less(i, n) next = If(p) <then_branch = a () => (float[2] u) { r = Gather(x, i)
                u = Add(s, r) },
                else_branch = b () => (float[2] v) { v = MatMul(s, w) }>"""
        ),
        6,
        True,
    ),
    "a guarded read": (
        loop(
            f"""{DECAY} j = Add(i, one) p = Less(j, six) go = If(p) <else_branch = b () => (bool v)
                {{ v = Identity(p) }},
                then_branch = a () => (bool u) {{ r = Gather(x, j) t = ReduceMin<keepdims = 0>(r)
                    u = Less(t, half) }}>""",
            "forever",
        ),
        6,
        False,
    ),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_gets_its_bound_and_matches(name):
    made, trips, is_exact = LOOPS[name]
    outermost = loops_of(checked(made))[-1]
    assert (outermost.trips, outermost.condition is None) == (trips, is_exact)
    if name in ("counted", "a length that indexes", "backward", "strided"):
        assert not any(isinstance(node.op, ops.Gather) for node in outermost.body.layers)


@pytest.mark.parametrize(
    ("start", "place", "steps"), list(itertools.product(("blank", "dirty"), ("t", "back"), (4, 6)))
)
def test_a_tensor_array_as_tensorflow_writes_it(start, place, steps):
    """Its counters, its limit, its input and its weights are all carried, and it writes into a buffer."""
    text = f"""{SIGNATURE} (float[2] last, float[6, 2] ys) {{ t0 = Cast<to = 6>(zero)
        limit = Cast<to = 6>(steps)
        first = Less(t0, limit)
        t1, l1, x1, w1, last, ys = Loop(forever, first, t0, limit, x, w, s0, {start}) <body = step
            (int64 i, bool c, int32 t, int32 l, float[6, 2] xs, float[2, 2] ws, float[2] s,
                float[6, 2] array) =>
            (bool go, int32 t2, int32 l2, float[6, 2] xs2, float[2, 2] ws2, float[2] next, float[6, 2] array2)
                {{
            unit = Cast<to = 6>(one) t2 = Add(t, unit) l2 = Identity(l) xs2 = Identity(xs) ws2 = Identity(ws)
            go = Less(t2, l) index = Unsqueeze(t, at0) rows = Gather(xs, index) row = Squeeze(rows, at0)
            h = MatMul(s, ws) sum = Add(h, row) next = Tanh(sum) back = Neg(t2)
            wide = Cast<to = 7>({place}) at = Reshape(wide, ones) update = Unsqueeze(next, at0)
            array2 = ScatterND(array, at, update) }}> }}"""
    (found,) = loops_of(checked(model(text, steps=steps, ones=[1, 1], **CONSTANTS), [0]))
    kinds = {node.op.kind for node in found.body.layers}
    assert (found.trips, found.condition) == (steps, None)
    assert "FULLY_CONNECTED" in kinds
    assert "GATHER" not in kinds
    assert ("DYNAMIC_UPDATE_SLICE" in kinds) == (start == "dirty" and steps < 6)


@pytest.mark.parametrize("join", ["axis = 1, new_axis = 1", "axis = -1"])
def test_lists_as_torchscript_writes_them(join):
    text = f"""{SIGNATURE} (ys) {{ rows = SplitToSequence<keepdims = 0>(x) count = SequenceLength(rows)
        first = SequenceConstruct(s0)
        list = Loop(count, yes, first) <body = step (int64 i, bool c, seq(float[2]) l) =>
            (bool go, seq(float[2]) m) {{
            row = SequenceAt(rows, i) y = Tanh(row) m = SequenceInsert(l, y) go = Identity(c) }}>
        end = SequenceAt(rows, two) more = SequenceInsert(list, end, one)
            ys = ConcatFromSequence<{join}>(more) }}"""
    checked(model(text, **CONSTANTS), [0])


def test_a_loop_of_no_steps_or_of_constants_is_folded():
    for made in (loop(READ, "zero", outputs="float[2] last"), loop("next = MatMul(s, w)")):
        assert not loops_of(checked(made, [0]))


def test_scan_over_every_axis_in_both_directions():
    rng = np.random.default_rng(0)
    for seed in cores.seeds(24):
        a, b, first, second = rng.integers(-3, 3, 4)
        ins, outs = rng.integers(2, size=(2, 2)).tolist()
        x, z = (np.moveaxis(rng.standard_normal((4, 2, 3), np.float32), 0, axis).copy() for axis in (a, b))
        text = f"""(float{list(x.shape)} x, float{list(z.shape)} z, float[3] gain) => (last, ys, zs) {{
            last, ys, zs = Scan<num_scan_inputs = 2, scan_input_axes = [{a}, {b}],
                scan_input_directions = {ins},
                scan_output_axes = [{first}, {second}], scan_output_directions = {outs},
                body = step (float[2, 3] s, float[2, 3] p, float[2, 3] q) =>
                    (float[2, 3] next, float[2, 3] y, float[2, 3] v) {{
                    m = Mul(s, gain) next = Add(m, p) y = Sub(next, q) v = Neg(s) }}>(s0, x, z) }}"""
        assert_like_runtime(model(text, 16, s0=(2, 3)), [x, z, np.float32([1, 0.5, -1])], what=f"seed {seed}")


@pytest.mark.parametrize(("lengths", "reverse"), list(itertools.product(('""', "lengths"), (0, 1))))
def test_scan_in_opset_8(lengths, reverse):
    text = f"""(float[3, 4, 2] x, int64[3] lengths, float[2] gain) => (last, ys) {{
        last, ys = Scan<num_scan_inputs = 1, directions = [{reverse}], body = step (float[2] s, float[2] p) =>
            (float[2] next, float[2] y) {{ m = Mul(s, gain) next = Add(m, p) y = Neg(next)
                }}>({lengths}, s0, x) }}"""
    x = np.random.default_rng(0).standard_normal((3, 4, 2), np.float32)
    assert_like_runtime(model(text, 8, s0=(3, 2)), [x, np.array([4, 1, 3]), np.float32([0.5, -1])])


def branches(then, otherwise, condition="p = Greater(n, two)"):
    text = f"""{SIGNATURE} (y) {{ {condition} [fork] y = If(p) <then_branch = a () => (float[A, B] u)
        {{ {then} }},
        else_branch = b () => (float[C, D] v) {{ {otherwise} }}> }}"""
    return model(text, **CONSTANTS)


@pytest.mark.parametrize("otherwise", ["v = Identity(x)", "v = Identity(dirty)", "v = Relu(x)"])
def test_if(otherwise):
    assert len(loops_of(checked(branches("u = MatMul(x, w)", otherwise)))) == 2


def test_a_dead_branch_is_never_read():
    graph = parse(branches("u = Neg(x)", "a = own.Magic(nowhere) v = Det(a)", "p = Greater(three, two)"))
    assert [node.op.kind for node in graph.layers] == ["NEG"]


@pytest.mark.parametrize(
    "made",
    [
        branches("u = Neg(x)", "v = Transpose(x)"),
        branches("u = Neg(x)", "v = MatMul(x, x)"),
        branches("u = Neg(x)", "k = Unsqueeze(n, at0) v = Slice(x, at0, k)"),
        loop(DECAY, "n"),
        loop(f"{DECAY} go = Less(i, n)", "forever"),
        loop(READ, "n", after="mean = ReduceMean(ys)", outputs="mean"),
        model(
            f"{SIGNATURE} (y) {{ k = Unsqueeze(n, at0) s = Concat<axis = 0>(k, at2) y = Reshape(x, s) }}",
            **CONSTANTS,
        ),
    ],
)
def test_a_refusal_names_the_input_to_fix(made, monkeypatch):
    monkeypatch.setattr(limits, "LOOP_STEPS", 100)
    with pytest.raises(UnsupportedError) as refusal:
        parse(made)
    if "ReduceMean" not in refusal.value.message:
        assert "--input-value n=VALUE" in refusal.value.remedy
    graph, fixed = read_model(made, (), ["n=6"])
    assert ([x.name for x in graph.inputs], fixed) == (["x"], {1: 6})


@pytest.mark.parametrize(
    ("made", "named"),
    [
        (loop(f"{DECAY} go = Less(m, half)", "forever"), "nothing bounds it to 100,000 steps"),
        (loop(DECAY, '""'), "nothing bounds it"),
        (loop(READ, "forever"), r"step 6 reads past the end of float32\[6,2\]"),
        (loop("next = Concat<axis = 0>(s, s)"), r"'s' changes from float32\[2\] to float32\[4\]"),
        (
            loop(READ, "n", after="mean = ReduceMean(ys)", outputs="mean"),
            "results of 'cycle', whose number depends",
        ),
        (model(f"{SIGNATURE} (y) {{ y = SequenceConstruct(x, x) }}"), "it is a list"),
    ],
)
def test_refusals(made, named):
    with pytest.raises(UnsupportedError, match=named):
        parse(made)


@pytest.mark.parametrize("count", ["six", "k"])
def test_what_is_unsupported_in_bodies_joins_the_one_refusal(count):
    body = """[first] a = Atan(s) [dead] d = Tan(s) p = Less(i, n)
        next = If(p) <then_branch = t () => (float[2] u) { [second] b = own.Magic(a, outer)
            [third] u = Asin(b) },
            else_branch = e () => (float[2] v) { [fourth] v = Acos(s) }>"""
    before = "[fifth] outer = Sinh(x) [sixth] k = own.Count(n)"
    with pytest.raises(UnsupportedError) as refusal:
        parse(loop(body, count, before=before, after="[seventh] z = Cosh(last)", outputs="z, k"))
    for name in ("first", "second", "third", "fourth", "fifth", "sixth", "seventh"):
        assert refusal.value.message.count(f"'{name}'") == 1
    assert len(refusal.value.message.splitlines()) == 8


def nested(depth):
    body = "v0 = Add(s0, x)"
    for level in range(1, depth + 1):
        inner = level - 1
        body = f"""v{level} = Loop(one, yes, s{level})
            <body = step (int64 i{level}, bool c{level}, float[2] s{inner}) =>
            (bool g{level}, float[2] v{inner}) {{ {body} g{level} = Identity(c{level}) }}>"""
    return model(f"(float[2] x) => (v{depth}) {{ s{depth} = Neg(w) {body} }}", one=1, yes=True, w=(2,))


def test_the_depth_limit():
    assert_like_runtime(nested(limits.NESTING), [np.float32([1, 2])])
    with pytest.raises(InputError, match="9 levels of loops and branches"):
        parse(nested(limits.NESTING + 1))


def test_the_source_check_sees_a_wrong_body_and_accepts_an_early_end(tmp_path):
    path, inputs = (
        saved(LOOPS["a length that indexes"][0], tmp_path),
        list(map(np.array, zip(*samples(), strict=True))),
    )
    assert check_against_source(path, load_model(path), inputs).status == "match"
    wrong = parse(loop(READ.replace("Add", "Sub"), "n"))
    assert check_against_source(path, wrong, inputs).status == "differs"


@pytest.mark.parametrize("place", ["initializer", "attribute", "sparse", "function"])
def test_external_data_cannot_leave_the_folder_from_anywhere(tmp_path, place):
    (tmp_path / "model").mkdir()
    tensor = onnx.TensorProto(name="k", data_type=1, dims=[2], data_location=onnx.TensorProto.EXTERNAL)
    for location in ("k.data", "../k.data"):
        (tmp_path / "model" / location).write_bytes(np.float32([3, 4]).tobytes())
        del tensor.external_data[:]
        tensor.external_data.add(key="location", value=location)
        made = loop("row = Gather(x, i) next = Add(row, k)")
        body, constant = (
            made.graph.node[0].attribute[0].g,
            onnx.helper.make_node("Constant", [], ["k"], value=tensor),
        )
        if place == "attribute":
            body.node.insert(0, constant)
        elif place == "function":
            made.functions.append(
                onnx.helper.make_function("own", "K", [], ["k"], [constant], made.opset_import[:1])
            )
            body.node.insert(0, onnx.helper.make_node("K", [], ["k"], domain="own"))
        elif place == "sparse":
            indices = onnx.numpy_helper.from_array(np.int64([0, 1]))
            body.sparse_initializer.add(values=tensor, indices=indices, dims=[2])
        else:
            body.initializer.append(tensor)
        (path := tmp_path / "model" / "model.onnx").write_bytes(made.SerializeToString())
        if location == "k.data":
            last, _ = ops.execute(load_model(path), [np.zeros((6, 2), np.float32), np.array(0)])
            assert last.tolist() == [3, 4]
        else:
            with pytest.raises(InputError, match="outside the model's folder"):
                load_model(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a guarded read", "a branch"])
def test_counters_and_branches_run_on_a_core(name):
    graph = parse(LOOPS[name][0])
    cores.assert_exact(graph, cores.build(graph, "cortex-m4"), samples())
