"""Compares an imported graph with the original file in the file's own runtime, so no importer bug passes."""

from collections.abc import Sequence
from os import PathLike

from tinykiln.formats.input_values import Fixed
from tinykiln.formats.models import PlainModel, plain_model
from tinykiln.formats.source_check.result import UNSUITED_SAMPLES, SourceCheck
from tinykiln.formats.source_check.tflite import check_against_tflite_runtimes
from tinykiln.graph import Array, Graph

__all__ = ["UNSUITED_SAMPLES", "SourceCheck", "check_against_source"]


def check_against_source(
    model: str | PathLike[str] | PlainModel,
    graph: Graph,
    samples_inputs: Sequence[Array],
    *,
    sequence: bool = False,
    fixed: Fixed | None = None,
) -> SourceCheck:
    """`graph` is as `import_model` gave it with `fixed`, and `samples_inputs` is as `Samples.inputs`.

    With `sequence`, the graph's variables carry on from each sample to the next.
    """
    plain = model if isinstance(model, PlainModel) else plain_model(model)
    if plain.is_onnx:
        from tinykiln.formats.source_check.onnx import check_against_onnx_runtime

        return check_against_onnx_runtime(plain, graph, samples_inputs, fixed)
    return check_against_tflite_runtimes(plain.data, graph, samples_inputs, sequence, fixed or {})
