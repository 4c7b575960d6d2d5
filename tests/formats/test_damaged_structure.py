"""A file whose operands or options make no sense is refused, or else runs."""

import contextlib
import copy
from dataclasses import replace

import numpy as np
import pytest
from operators.cases_structure import CASES
from operators.rows import all_cases, model_file

from tinykiln import ops
from tinykiln.errors import InputError
from tinykiln.formats import seeded_samples
from tinykiln.formats.tflite import parse
from tinykiln.passes import simplify

ODD_NUMBERS = (0, -1, 1, 3, -7, 2**31 - 1)


def damaged(case):
    yield replace(case, outputs=[])
    yield replace(case, inputs=case.inputs[:-1])
    yield replace(case, outputs=[replace(x, type="bool") for x in case.outputs])
    for position, x in enumerate(case.inputs):
        if x.value is None:
            changes = [replace(x, shape=shape) for shape in ((), (2,), (2, 0), (1, 1, 1, 1, 2))]
            changes += [replace(x, scale=None), replace(x, type="bool"), replace(x, type="float32")]
        else:
            values = [np.full(x.shape, number).astype(x.value.dtype) for number in ODD_NUMBERS]
            changes = [replace(x, value=value, shape=value.shape) for value in (*values, x.value.ravel()[1:])]
        for change in changes:
            yield replace(case, inputs=[*case.inputs[:position], change, *case.inputs[position + 1 :]])
    for field, value in vars(case.options).items() if case.options else ():
        for number in ODD_NUMBERS[:4] if type(value) is int else ():
            options = copy.copy(case.options)
            setattr(options, field, number)
            yield replace(case, options=options)


@pytest.mark.slow
def test_a_damaged_layer_is_refused_or_runs():
    ran, crashes = 0, {}
    for operator, case in {case.operator: case for case in CASES if case.types != "int64"}.items():
        for variant in damaged(case):
            try:
                with contextlib.suppress(InputError):
                    graph = parse(model_file({"layer": variant}))
                    sample = (
                        [np.asarray(each[0]) for each in seeded_samples(graph, 1).inputs]
                        if graph.inputs
                        else []
                    )
                    ops.execute(graph, sample)
                    ops.execute(simplify(graph), sample)
                    ran += 1
            except Exception as error:
                crashes[operator, type(error).__name__] = str(error)
    assert not crashes, "\n".join(map(str, crashes.items()))
    assert ran


@pytest.mark.parametrize("operator", ["GATHER", "RESHAPE", "PAD"])
def test_an_output_that_lost_its_scale_is_refused(operator):
    case = next(case for case in CASES if case.operator == operator and case.outputs[0].scale)
    with pytest.raises(InputError, match="has no scale"):
        parse(model_file({"layer": replace(case, outputs=[replace(x, scale=None) for x in case.outputs])}))


@pytest.mark.parametrize("type", ["float16", "int4"])
def test_an_input_of_a_type_that_only_constants_have_is_refused(type):
    case = next(case for case in CASES if case.operator == "RESHAPE")
    inputs = [replace(case.inputs[0], type=type), *case.inputs[1:]]
    with pytest.raises(InputError, match=f"{type} is supported only for constants"):
        parse(model_file({"layer": replace(case, inputs=inputs)}))


def test_an_index_type_that_the_options_contradict_is_refused():
    for case in (case for case in CASES if case.operator in ("ARG_MAX", "ARG_MIN")):
        (result,) = case.outputs
        other = replace(result, type="int64" if result.type == "int32" else "int32")
        with pytest.raises(InputError, match="unlike its options"):
            parse(model_file({"layer": replace(case, outputs=[other])}))


@pytest.mark.parametrize("operator", ["MEAN", "SUM"])
def test_a_total_with_a_scale_on_one_side_is_refused(operator):
    case = next(case for case in all_cases().values() if case.operator == operator and case.outputs[0].scale)
    with pytest.raises(InputError, match="has a scale"):
        parse(
            model_file(
                {"layer": replace(case, inputs=[replace(case.inputs[0], scale=None), *case.inputs[1:]])}
            )
        )
