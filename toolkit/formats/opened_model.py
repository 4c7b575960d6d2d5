"""A model file, read as the user's flags say."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.formats.input_shapes import find_name, tensor_names
from tinykiln.formats.input_values import Fixed
from tinykiln.formats.models import PlainModel, plain_model
from tinykiln.graph import Array, ElementType, Graph, Output, verify
from tinykiln.graph.state import initial_value, with_state
from tinykiln.metrics import output_name
from tinykiln.ops.conversion import converted

Pair = tuple[int, int]
"""The positions of an input and an output."""


@dataclass(frozen=True)
class OpenedModel:
    path: Path
    imported: Graph
    """With the file's own inputs and outputs, except those that were given a value."""
    graph: Graph
    """With `pairs` as state, after any variables of the file's own."""
    pairs: Sequence[Pair] = ()
    fixed: Fixed = field(default_factory=dict)
    file: PlainModel | None = None
    """By default, what `path` holds."""

    @property
    def plain(self) -> PlainModel:
        return self.file or plain_model(self.path)

    @property
    def note(self) -> str:
        """Which signature was taken, if there was a choice."""
        if not (others := self.plain.other_signatures):
            return ""
        listed = ", ".join(map(repr, others))
        return f"this is the signature {self.plain.signature!r}; --signature chooses another: {listed}"

    def with_state_inputs(self, samples: Iterable[list[Array]], sequence: bool) -> Iterator[list[Array]]:
        """Samples for `graph` as samples for `imported`: each gets the state that it starts from."""
        state: dict[Output, Array] = {}
        variables = list(self.graph.updates)[len(self.imported.updates) :]
        taken = sorted(zip((position for position, _ in self.pairs), variables, strict=True))
        for sample in samples:
            whole = list(sample)
            for position, variable in taken:
                whole.insert(position, state.get(variable, initial_value(variable)))
            yield whole
            if sequence and taken:
                ops.execute(self.graph, sample, state)


def open_model(
    path: Path,
    *,
    signature: str | None = None,
    input_shape: Sequence[str] = (),
    input_value: Sequence[str] = (),
    state: Sequence[str] = (),
    end_at: Sequence[str] = (),
) -> OpenedModel:
    file = plain_model(path, signature).ended_at(end_at)
    imported, fixed = file.imported(input_shape, input_value)
    if not imported.inputs:
        raise InputError(
            f"{path}: the model has no inputs", "Export it with the tensor that it should read as an input."
        )
    pairs = [_read_pair(text, imported, fixed) for text in state]
    return OpenedModel(path, imported, with_pairs(imported, pairs), pairs, fixed, file)


def with_pairs(graph: Graph, pairs: Sequence[Pair]) -> Graph:
    if not pairs:
        return graph
    taken, given = zip(*pairs, strict=True)
    for role, tensors, positions in (("input", graph.inputs, taken), ("output", graph.outputs, given)):
        if twice := [tensors[at].name for at in positions if positions.count(at) > 1]:
            raise InputError(f"--state names the {role} {twice[0]!r} twice.", "Give each pair once.")
    if len(taken) == len(graph.inputs):
        raise InputError("--state leaves the model no input.", "Keep at least one input out of it.")
    graph = graph.copy()
    if len(given) == len(graph.outputs):  # a bare cell, whose state is also its result
        graph.outputs.append(graph.outputs[0])
    for first, last in pairs:
        graph.outputs[last] = _fed_back(graph.outputs[last], graph.inputs[first])
    graph = with_state(graph, pairs)
    graph.prune()
    verify(graph)
    return graph


def _fed_back(output: Output, input: Output) -> Output:
    """Converters often give the two ends of a state different scales, or axes of size 1."""
    is_real = all(x.quantization or x.element_type is ElementType.FLOAT32 for x in (output, input))
    sizes = [[size for size in x.shape if size != 1] for x in (output, input)]
    fits = sizes[0] == sizes[1] or (min(map(len, sizes)) == 1 and len(set(map(math.prod, sizes))) == 1)
    if not fits or not (is_real or output.element_type is input.element_type):
        raise InputError(
            f"The output {output_name(output)!r} is {output.type}, so it cannot be the next value of the "
            f"input {input.name!r}, which is {input.type}.",
            "Give --state an input and the output that is fed back to it.",
        )
    name, result = f"{input.name}/next", output
    if result.shape != input.shape:
        result = output.node.graph.add(ops.Reshape(input.shape), result, name=name)
    if (result.element_type, result.quantization) != (input.element_type, input.quantization):
        result = converted(result, replace(input.type, layout=None), name)
    return result


def _read_pair(text: str, graph: Graph, fixed: Fixed) -> Pair:
    """The user counts the file's inputs, the fixed ones too."""
    numbers = (number for number in itertools.count() if number not in fixed)
    inputs, outputs = dict(zip(numbers, graph.inputs, strict=False)), dict(enumerate(graph.outputs))
    listed = [
        ", ".join(f"{at} {output_name(x)!r} ({x.type})" for at, x in side.items())
        for side in (inputs, outputs)
    ]
    remedy = f"Write IN=OUT, by name or position. The inputs are {listed[0]}. The outputs are {listed[1]}."
    taken, equals, given = (part.strip() for part in text.partition("="))
    if not (taken and equals and given):
        raise InputError(f"--state {text!r} is not an input and an output.", remedy)

    def position(word: str, role: str, side: Mapping[int, Output]) -> int:
        names, numbers = list(map(output_name, side.values())), list(map(str, side))
        found = find_name(word, names, tensor_names(list(side.values()), names))
        if found is None and word not in numbers:
            raise InputError(f"--state names {word!r}, which is not an {role}.", remedy)
        return numbers.index(word) if found is None else found

    return position(taken, "input", inputs), position(given, "output", outputs)
