"""Turning inputs into constants, with the help of `--input-value NAME=16000`."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

import numpy as np

from tinykiln.errors import InputError
from tinykiln.formats.input_shapes import position_of, tensor_names
from tinykiln.graph import Array, ElementType, Graph, Output

Fixed = Mapping[int, Array]
"""The value of each fixed input, by its position among the file's inputs."""
_LARGEST_SETTING = 8
_TRUTHS = {"false": "0", "true": "1"}


class Imported(NamedTuple):
    graph: Graph
    """It lacks the fixed inputs."""
    fixed: Fixed


def fix_inputs(graph: Graph, given: Sequence[str]) -> dict[int, Output]:
    """Put a constant in place of each input that is named. Gives those constants, by former position."""
    names, constants = [x.name for x in graph.inputs], dict[int, Output]()
    for text in [given] if isinstance(given, str) else given:
        name, _, numbers = (part.strip() for part in text.rpartition("="))
        if not name:
            remedy = f"Write it as NAME=16000. The model's inputs are {', '.join(map(repr, names))}."
            raise InputError(f"--input-value {text!r} names no input", remedy)
        position = position_of(name, names, "--input-value", tensor_names(graph.inputs, names))
        if position in constants:
            raise InputError(f"--input-value names {name!r} twice", "Give each input one value.")
        tensor = graph.inputs[position]
        constants[position] = graph.add_constant(_value(tensor, numbers), tensor.quantization)
        tensor.replace(constants[position])
    graph.inputs = [x for position, x in enumerate(graph.inputs) if position not in constants]
    if constants and not graph.inputs:
        raise InputError(
            "--input-value makes every input a constant", "Leave at least one for the model to read."
        )
    return constants


def is_setting(x: Output) -> bool:
    """Whether a user might fix this input: it is a few integers, or one float."""
    return math.prod(x.shape) <= (1 if x.element_type is ElementType.FLOAT32 else _LARGEST_SETTING)


def advice_to_fix(names: Iterable[str], otherwise: str) -> str:
    flags = " ".join(f"--input-value {name}=VALUE" for name in sorted(set(names)))
    return f"Make the inputs that it depends on constant with: {flags}\n{otherwise}" if flags else otherwise


def with_fixed(sample: Sequence[Array], fixed: Fixed) -> list[Array]:
    """The inputs that the file takes, given those of the imported graph."""
    whole = list(sample)
    for position in sorted(fixed):
        whole.insert(position, fixed[position])
    return whole


def _value(tensor: Output, text: str) -> Array:
    """One number fills the tensor. Those for a quantized input are its stored integers."""
    words = re.split(r"\s*[,;]\s*|\s+", re.sub(r"[][()]", " ", text).strip().rstrip(",").strip())
    size, problem = math.prod(tensor.shape), f"input {tensor.name!r} is {tensor.type}, so it cannot take"
    if len(words) not in (1, size):
        remedy = "Give one number" + (f" for all of it, or {size} with commas between." if size > 1 else ".")
        raise InputError(f"{problem} {len(words)} values", remedy)
    numbers = np.array(
        [_number(word, tensor.element_type, problem) for word in words], tensor.element_type.dtype
    )
    return np.broadcast_to(numbers, size).reshape(tensor.shape).copy()


def _number(word: str, type: ElementType, problem: str) -> int | float:
    try:
        number = Decimal(_TRUTHS.get(word.lower(), word))
    except InvalidOperation:
        number = Decimal("NaN")
    if type is ElementType.FLOAT32:
        if number.is_finite() and abs(float(number)) <= float(np.finfo(np.float32).max):
            return float(number)
        raise InputError(f"{problem} {word!r}", "Give a finite number, such as 0.5.")
    low, high = (0, 1) if type is ElementType.BOOL else type.limits
    if number.is_finite() and low <= number <= high and number == int(number):
        return int(number)
    remedy = (
        "Give true or false." if type is ElementType.BOOL else f"Give a whole number from {low} to {high}."
    )
    raise InputError(f"{problem} {word!r}", remedy)
