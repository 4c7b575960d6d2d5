import re
from dataclasses import replace
from html.parser import HTMLParser

import flatbuffers
import pytest
from ai_edge_litert import schema_py_generated as schema

import tinykiln
from support.example import MODEL, run_json
from tinykiln.report.model_charts import arena_chart
from tinykiln.report.summary import inspect_summary
from tinykiln.targets.library import Region

NAME = '"><script>'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], {}, ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def plan():
    return tinykiln.inspect_model(MODEL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "verdict", "charts"),
    [("inspect", "Planned", 1), ("profile", "Profiled", 2), ("deploy", "Pass", 2)],
)
def test_the_page_stands_alone_and_names_stay_text(plan, tmp_path, capfd, command, verdict, charts):
    model = schema.ModelT.InitFromPackedBuf(MODEL.read_bytes())
    for index, tensor in enumerate(model.subgraphs[0].tensors):
        tensor.name = f"{NAME}{index}"
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    (tmp_path / "a&lt.tflite").write_bytes(builder.Output())
    report = tmp_path / "new" / "report.html"
    assert run_json(capfd, command, tmp_path / "a&lt.tflite", "--report", report)[0] == 0

    page = Page(report)
    assert not {"script", "link", "img"} & set(page.tags)
    assert not {"src", "href"} & page.attributes.keys()
    assert not re.search(r"url\(|@import", page.text)
    assert page.attributes["title"].startswith(NAME)
    assert page.text.count(NAME) > 2 * len(plan.layers)
    assert f"{verdict} a&lt.tflite" in page.text
    assert (page.tags.count("svg"), page.tags.count("tr")) == (charts, len(plan.layers) + 1)


def test_a_failed_verdict_gets_its_page_too(tmp_path, capfd):
    assert run_json(capfd, "deploy", MODEL, "--max-latency", "1us", "--report", tmp_path / "r.html")[0] == 1
    assert re.search(
        r"Fail digits.*the limit is.*Samples that match", Page(tmp_path / "r.html").text, re.DOTALL
    )


def test_buffers_are_drawn_where_they_lie(plan):
    regions = (
        Region("x", "tensor", ((0, 1, 0, 100),)),
        Region("x", "tensor", ((1, 2, 0, 100),)),
        Region("rows", "ring", ((1, 2, 100, 150),)),
    )
    chart = arena_chart(replace(plan, regions=regions))
    tensor, ring = (mark for mark in chart.marks if mark.title)
    x, y = chart.x, chart.y
    assert tensor.path == f"M{x(0)} {y(0)}V{y(100)}H{x(2)}V{y(0)}H{x(0)}Z"
    assert (ring.title, ring.style != tensor.style) == ("Ring of rows, up to 50 B\nrows", True)
    assert any(mark.style == "peak" for mark in chart.marks)


def test_stages_remarks_and_the_peak_are_shown(plan, tmp_path):
    layers = tuple(
        replace(
            layer, stage=max(layer.index, 2), peak=layer.index < 3, remark="odd <shape>" * (layer.index < 2)
        )
        for layer in plan.layers
    )
    lines = inspect_summary(replace(plan, layers=layers))
    assert [line.split()[1] for line in lines if line.endswith("< peak")] == ["/", "|", "\\"]
    tinykiln.write_report(replace(plan, layers=layers), tmp_path / "r.html")
    assert "(!) Layers 0, 1: odd <shape>" in lines
    assert "(!) Layers 0, 1: odd <shape>" in Page(tmp_path / "r.html").text


def test_a_model_with_no_layers_can_be_shown(plan, tmp_path):
    empty = replace(plan, layers=(), regions=())
    tinykiln.write_report(empty, tmp_path / "r.html")
    assert Page(tmp_path / "r.html").tags.count("tr") == 1
    assert inspect_summary(empty)[0].startswith("Planned")
