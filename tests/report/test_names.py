import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tinykiln.report.names import WIDTH, short_names


@pytest.mark.parametrize(
    "expected",
    [
        {
            "m/act/Relu;m/bn/FusedBatchNormV3;m/stem/BiasAdd/ReadVariableOp/resource;m/other/Conv2D": "stem",
            "m/head/MatMul;m/head/BiasAdd": "head",
            "Identity": "Identity",
        },
        {"net/Conv2d_0/Relu6": "Conv2d_0", "net/Logits/AvgPool": "Logits"},
        {"n/n/a/Relu6": "a", "n/n/b/Relu6": "b", "n/Logits/AvgPool": "Logits"},
        {"m/act/Relu;m/other/depthwise;m/point/Conv2D": "point", "m/act_1/Relu;m/add/add": "add"},
        {"m/block/Conv2D": "Conv2D", "m/block/add": "add"},
        {"/features/features.0/Conv": "features.0/Conv", "/features/features.1/Relu": "features.1"},
    ],
)
def test_the_name_that_the_author_gave_is_kept(expected):
    assert short_names(list(expected), ["CONV_2D"] * len(expected)) == list(expected.values())


@pytest.mark.slow
@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from(["/", ";", "a", "b" * 20, "Relu", "add"])).map("".join)))
def test_any_name_gives_a_short_part_of_itself(names):
    for name, short in zip(names, short_names(names, ["ADD"] * len(names)), strict=True):
        assert len(short) <= WIDTH
        assert short.removeprefix("...") in name
        assert short or not name
