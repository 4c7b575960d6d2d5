import ast
from typing import Literal, get_args

import numpy as np
import pytest

from support import needs
from support.options import build_options, recorded
from tinykiln import InputError
from tinykiln.flows.options import OPTIONS, keywords, options_of
from tinykiln.flows.options.parsers import OneOf
from tinykiln.formats.samples.options import ChannelOrder, Colour, Resize
from tinykiln.frontends.heads import HeadKind
from tinykiln.quantities import parse_bytes, parse_milliseconds, parse_share
from tinykiln.quantize.options import Activations, RangeMethod, Weights
from tinykiln.targets.ethos_u.target import NpuDriver
from tinykiln.targets.options import EdgeLayout, FloatAbi, Goal

SPELLINGS = [
    *((parse_bytes, text, 40960) for text in ("40K", "40k", "40KB", " 40 KiB ", "0xA000", "40960", 40960)),
    (parse_bytes, "1.5M", 3 << 19),
    *((parse_milliseconds, text, 500) for text in ("500ms", "0.5s", ".5 S", "500", "500000us", 500.0)),
    *((parse_share, text, 0.907) for text in ("0.907", "90.7%", "90.7 %", 0.907)),
]
NONSENSE = ["", "lots", "-1", "nan", "inf", "1,5", "4 4", "9" * 5000 + "x", True, -3]


@pytest.mark.parametrize(("parse", "text", "value"), SPELLINGS)
def test_limits_are_read_as_people_type_them(parse, text, value):
    assert parse(text, "--flag") == value


@pytest.mark.parametrize(
    ("parse", "wrong"),
    [
        (parse_bytes, ["0", "40Q", 1.5]),
        (parse_milliseconds, ["0", "12m", "5%"]),
        (parse_share, ["90", "101%"]),
    ],
)
def test_bad_limits_are_refused_by_name(parse, wrong):
    for text in [*NONSENSE, *wrong]:
        with pytest.raises(InputError, match="--flag cannot be"):
            parse(text, "--flag")


@pytest.mark.parametrize(
    ("layout", "spellings"),
    [("bhwc", ["BHWC", "nhwc", "Interleaved"]), ("bchw", ["NCHW", "planar"]), ("nhcwb16", ["NHCWB16"])],
)
def test_layouts_go_by_their_usual_names(layout, spellings):
    for spelling in spellings:
        options = build_options("cortex-m4", {"input_layout": spelling, "output_layout": spelling})
        assert options.input_layout == options.output_layout == layout


@pytest.mark.parametrize("name", ["trace", "remove_dead_channels"])
def test_internal_options_are_not_public(name):
    with pytest.raises(TypeError, match=name):
        build_options("cortex-m4", {name: True})


@pytest.mark.parametrize(
    "command", ["deploy", "validate", "compile", "quantize", "inspect", "profile", "plugin"]
)
def test_the_annotated_keywords_are_the_declared_options(command):
    annotated = getattr(keywords, f"{'Build' if command == 'plugin' else command.title()}Keywords")
    required = {"output"} if command == "compile" else set()
    assert annotated.__annotations__.keys() | required == options_of(command).keys()


def test_every_choice_offers_what_its_user_takes():
    offered = {name: set(each.parse.names) for name, each in OPTIONS.items() if isinstance(each.parse, OneOf)}
    taken = {"weights": Weights, "activations": Activations, "ranges": RangeMethod, "npu_driver": NpuDriver}
    taken |= {"resize": Resize, "colour": Colour, "channels": ChannelOrder, "optimize": Goal}
    taken |= {"input_layout": EdgeLayout, "output_layout": EdgeLayout, "float_abi": FloatAbi}
    taken |= {
        "frontend_arithmetic": Literal["float", "fixed"],
        "decode": Literal[HeadKind, "class-map", "none"],
    }
    assert offered == {name: set(get_args(kind)) for name, kind in taken.items()}


def test_a_manifest_records_options_as_given_and_with_no_path(tmp_path):
    paths = {
        "calibration": tmp_path,
        "output": tmp_path,
        "board": tmp_path,
        "vela_config": tmp_path / "a.ini",
    }
    unset = {"tune": False, "state": [], "labels": "none", "io": None}
    found = recorded(
        {"max_ram": "40K", "mean": np.zeros(2), "name": "x", "self_test": True, **paths, **unset}
    )
    assert found == {"max_ram": "40K", "mean": [0, 0], "vela_config": "a.ini"}


def test_no_function_of_the_flows_takes_more_than_seven_positional_arguments():
    trees = (ast.parse(path.read_bytes()) for path in (needs.CHECKOUT / "toolkit/flows").rglob("*.py"))
    functions = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    assert max(len(each.args.posonlyargs + each.args.args) for each in functions) <= 7
