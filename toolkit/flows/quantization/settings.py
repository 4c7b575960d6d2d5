"""From the user's options to the quantizer's settings."""

from tinykiln.errors import InputError
from tinykiln.flows.options import Options, set_values
from tinykiln.graph import ElementType
from tinykiln.quantize.options import QuantizerSettings


def check_quantizer_options(options: Options) -> None:
    remedy = "Add --calibration, or leave it out."
    if options.quantizer.calibration:
        quantizer_settings(options)
    elif not options.data.compare:
        options.refuse_idle("calibration", "--calibration", remedy)
        if options.limits.max_accuracy_drop is not None:
            raise InputError("--max-accuracy-drop has no effect without --calibration.", remedy)


def quantizer_settings(options: Options) -> QuantizerSettings:
    io = options.build.io
    settings = QuantizerSettings(
        float_edges=io is ElementType.FLOAT32,
        fixed_edges=io not in (None, ElementType.FLOAT32),
        fixed_activations=options.quantizer.activations == "int8",
        **{name: value for name, value in set_values(options.quantizer).items() if name != "calibration"},
    )
    if (settings.weights, settings.activations) == ("int4", "int16"):
        raise InputError(
            "--weights int4 cannot be used with --activations int16, because other runtimes compute that "
            "pair wrongly.",
            "Leave one of them out. --int16 LAYER widens single layers, which then keep int8 weights.",
        )
    if io and settings.fixed_edges and io.size != ElementType(settings.activations).size:
        raise InputError(
            f"--io {io} does not fit {settings.activations} activations.",
            "Leave out --io, or change --activations.",
        )
    return settings
