"""--end-at: a model file that ends at named tensors, without the layers that only follow them."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tinykiln.errors import InputError


def _unknown(name: str, known: Iterable[str]) -> InputError:
    near = ", ".join(map(repr, difflib.get_close_matches(name, list(known), 5, 0.4)))
    return InputError(
        f"--end-at names {name!r}, which no layer gives",
        f"The nearest names are {near}." if near else "Netron shows the names of a model's tensors.",
    )


def onnx_ended_at(data: bytes, names: Sequence[str]) -> bytes:
    """A node's name stands for its results."""
    import onnx

    from tinykiln.formats.onnx.container import subgraphs

    def read_by(node: Any) -> Iterator[str]:
        yield from node.input
        for body in subgraphs(node):
            yield from (x.name for x in body.output)
            yield from (name for inner in body.node for name in read_by(inner))

    model = onnx.load_model_from_string(data)
    graph = model.graph
    known = {node.name: list(filter(None, node.output)) for node in graph.node if node.name}
    known |= {name: [name] for node in graph.node for name in node.output if name}
    if stray := [name for name in names if name not in known]:
        raise _unknown(stray[0], known)
    ends = dict.fromkeys(each for name in names for each in known[name])
    needed = set(ends)
    for at in reversed(range(len(graph.node))):
        if needed.isdisjoint(filter(None, graph.node[at].output)):
            del graph.node[at]
        else:
            needed.update(read_by(graph.node[at]))
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in ends)
    return bytes(model.SerializeToString())


def tflite_ended_at(data: bytes, names: Sequence[str]) -> bytes:
    """Any part of a converter's joined name will do. Layers with no result, which set state, are kept."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    from tinykiln.formats.tflite.container import IDENTIFIER, integers, unpack_all
    from tinykiln.formats.tflite.tensors import name_of
    from tinykiln.formats.tflite.writer import AlignedBuffer

    source = unpack_all(data)[0]
    whole = {name_of(source.tensors[at]): at for each in source.operators for at in each.outputs}
    known = {part: at for name, at in whole.items() for part in name.split(";")} | whole
    if stray := [name for name in names if name not in known]:
        raise _unknown(stray[0], known)
    model = schema.ModelT.InitFromPackedBuf(data)
    main = model.subgraphs[0]
    main.outputs = list(dict.fromkeys(known[name] for name in names))
    needed = set(main.outputs)
    for at in reversed(range(len(main.operators))):
        results = integers(main.operators[at].outputs)
        if results and needed.isdisjoint(results):
            del main.operators[at]
        else:
            needed.update(integers(main.operators[at].inputs))
    for signature in model.signatureDefs or ():
        signature.outputs = [schema.TensorMapT(name_of(source.tensors[at]), at) for at in main.outputs]
    model.buffers = [AlignedBuffer(bytes(each)) if len(each) else schema.BufferT() for each in source.buffers]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=IDENTIFIER)
    return bytes(builder.Output())
