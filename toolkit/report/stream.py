"""A stream's delay, saving and edges, as text that the terminal and the page both lay out."""

from collections.abc import Sequence

from tinykiln.errors import a_few
from tinykiln.flows.results import EdgeLayer, StreamResult
from tinykiln.report.layers import Column
from tinykiln.report.names import short_names
from tinykiln.report.units import counted

FACTS_KEY = "Length is how many frames a tensor has for a recording of S frames. Delay is in its own frames."


def stream_facts(stream: StreamResult | None) -> list[tuple[str, str]]:
    if stream is None:
        return []
    pulse = f"{counted(stream.pulse, 'frame')} a call on axis {stream.axis}"
    return [
        ("Stream", f"{pulse}, in place of a window of {stream.window:,}"),
        ("Delay", f"{counted(stream.delay, 'frame')} before the outputs are valid"),
        ("Saving", f"{times(stream.saving)}, {saving_basis(stream)}" if stream.saving else ""),
        ("Window edges", edges(stream)),
        ("Edge difference", edge_difference(stream)),
    ]


def times(saving: float) -> str:
    return f"{saving:,.{1 if saving < 100 else 0}f} times"


def saving_basis(stream: StreamResult) -> str:
    if stream.saving_basis == "measured":
        return f"measured: the whole window takes {stream.window_instructions:,} instructions"
    return f"estimated from MACs: {stream.macs:,} a call, and {stream.window_macs:,} for the whole window"


def edges(stream: StreamResult) -> str:
    redone = _by_cause(
        stream.recomputed_layers,
        padding="recomputes the frames that padding touches in",
        state="restarts the loop",
    )
    because = _by_cause(
        stream.edge_layers,
        padding="real frames replace the padding at a window's edges in",
        state="state lasts the whole stream in the loop",
    )
    differ = f"differ from rerunning each window, as {because}"
    if not redone:
        return (
            f"results {differ}" if because else "no effect: the results equal those of rerunning each window"
        )
    equal = f"each call {redone}, so its result equals the window's (--stream-edges continuous costs less)"
    return f"{equal}; outputs that run along time {differ}" if because else equal


def _by_cause(layers: Sequence[EdgeLayer], **phrases: str) -> str:
    names = short_names([layer.name for layer in layers], [layer.operator for layer in layers])
    named = {
        phrase: a_few([name for name, layer in zip(names, layers, strict=True) if layer.cause == cause])
        for cause, phrase in phrases.items()
    }
    return " and ".join(f"{phrase} {listed}" for phrase, listed in named.items() if listed)


def edge_difference(stream: StreamResult) -> str:
    if stream.edge_difference is None or not stream.windows:
        return ""
    found = f"at most {stream.edge_difference:.3g} over {counted(stream.windows, 'window')}"
    return found + (
        "" if stream.edge_agreement is None else f"; {stream.edge_agreement:.1%} keep their class"
    )


def accuracy_basis(stream: StreamResult | None) -> str:
    return f", of {counted(stream.labelled, 'labelled window')}" if stream and stream.labelled else ""


def fact_columns(stream: StreamResult) -> list[Column]:
    tensors = stream.tensors
    return [
        Column("Streamed tensor", short_names([x.name for x in tensors], [x.operator for x in tensors])),
        Column("Type", [x.element_type for x in tensors]),
        Column("Pulse", ["x".join(map(str, x.shape)) for x in tensors]),
        Column("Axis", [str(x.axis) for x in tensors], numeric=True),
        Column("Length", [x.length for x in tensors]),
        Column("Delay", [str(x.delay) for x in tensors], numeric=True),
        Column("", ["< a whole window is kept" * x.head for x in tensors]),
    ]
