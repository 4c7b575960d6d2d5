"""--stream and --pulse: a model is pulsed, and described."""

from tinykiln import ops
from tinykiln.flows.options.groups import StreamArgs
from tinykiln.flows.results import EdgeLayer, PulsedTensor, StreamResult
from tinykiln.frontends.signal import Signal
from tinykiln.graph import Graph, Node
from tinykiln.passes import streaming
from tinykiln.passes.streaming import Stream
from tinykiln.targets.options import StreamTiming


def pulsed(graph: Graph, asked: StreamArgs) -> Stream | None:
    if asked.stream is None:
        return None
    frames = 1 if asked.pulse is None else asked.pulse
    return streaming.stream(graph, asked.stream, frames, edges=asked.stream_edges or "window")


def timing_of(stream: Stream | None, signal: Signal | None) -> StreamTiming | None:
    """In frames of the library's input, which after a front end are samples."""
    if stream is None:
        return None
    if signal is None:
        return StreamTiming(stream.axis, stream.pulse, stream.window, stream.delay)
    window, delay = (-(-frames * signal.samples // stream.pulse) for frames in (stream.window, stream.delay))
    return StreamTiming(1, signal.samples, window, delay)


def count_macs(graph: Graph) -> int:
    return sum(
        node.op.trips * count_macs(node.op.body) if isinstance(node.op, ops.Loop) else node.op.macs(node)
        for node in graph.layers
        if isinstance(node.op, ops.Loop | ops.Linear | ops.BatchMatMul)
    )


def describe_stream(stream: Stream) -> StreamResult:
    macs, window_macs = count_macs(stream.graph), count_macs(stream.windowed)
    return StreamResult(
        axis=stream.axis,
        pulse=stream.pulse,
        window=stream.window,
        delay=stream.delay,
        edge_layers=tuple(map(_edge_layer, stream.edge_layers)),
        recomputed_layers=tuple(map(_edge_layer, stream.recomputed)),
        tensors=tuple(
            PulsedTensor(
                name=tensor.name,
                operator=tensor.node.op.kind,
                element_type=str(fact.element_type),
                shape=tuple(map(int, fact.shape)),
                axis=fact.axis,
                length=str(fact.length),
                delay=fact.delay,
                head=tensor in stream.heads,
            )
            for tensor, fact in stream.facts.items()
        ),
        macs=macs,
        window_macs=window_macs,
        saving=window_macs / macs if macs else None,
    )


def _edge_layer(node: Node) -> EdgeLayer:
    is_loop = isinstance(node.op, ops.Loop)
    return EdgeLayer(name=node.name, operator=node.op.kind, cause="state" if is_loop else "padding")
