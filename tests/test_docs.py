"""The manual against the product: its commands run, its links lead somewhere, and nothing is left out."""

import copy
import dataclasses
import inspect
import re
import shlex
import shutil
from functools import cache
from typing import get_args, get_type_hints

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

import tinykiln
from support.manual import enter_copy_of_bundled_files, is_synopsis, runs_here
from support.needs import CHECKOUT
from tinykiln.cli import main
from tinykiln.cli.commands import app
from tinykiln.cli.project import Invocation, add_projects
from tinykiln.flows.results import NOT_IN_JSON
from tinykiln.metrics import Scorecard
from tinykiln.quantize.advice import Advice
from tinykiln.quantize.diagnosis import LayerError
from tinykiln.quantize.outcome import OutputError
from tinykiln.quantize.tuning import Tuning
from tinykiln.targets.ethos_u.summary import CpuLayer, NpuLayer, NpuRegion

README, DOCS = CHECKOUT / "README.md", CHECKOUT / "docs"
PAGES = [README, *sorted(DOCS.glob("*.md"))]
SOURCE = ("boards", "firmware", "quantize", "targets", "toolkit")
PUBLIC = {name: getattr(tinykiln, name) for name in tinykiln.__all__}
IMPORTED_LATE = PUBLIC | {
    kind.__name__: kind for kind in (Advice, CpuLayer, LayerError, NpuLayer, NpuRegion, OutputError, Tuning)
}
IMPORTED_LATE["Region"] = object  # whose fields are not public
IMPORTED_LATE["Scorecard"] = dataclasses.make_dataclass(
    "Scorecard", [(x.name, x.type) for x in dataclasses.fields(Scorecard) if x.name not in NOT_IN_JSON]
)


def text(path):
    return path.read_text(encoding="utf-8")


@cache
def tokens(page):
    blocks = MarkdownIt().enable("table").parse(text(page))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def code(page, *kinds):
    return [token.content for token in tokens(page) if token.type in kinds]


def code_words(*pages):
    spans = [span for page in pages for span in code(DOCS / page, "code_inline", "code_block", "fence")]
    return set(re.findall(r"[-\w]+", " ".join(spans)))


def program():
    add_projects(app)
    return get_command(app)


def flags_of(command):
    spellings = [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
    return {flag for flag in spellings if flag.startswith("-")}


def shown_commands(page):
    """Those in blocks of code, with the lines that a backslash or a synopsis's bracket continues."""
    blocks = re.sub(r"\\\n|\n +(?=\[)", " ", "\n".join(code(page, "code_block", "fence")))
    return [line.strip() for line in re.findall(r"^ *tinykiln .*", blocks, re.MULTILINE)]


@pytest.mark.slow
def test_the_commands_on_bundled_models_run(tmp_path, monkeypatch, capfd):
    """In one process, and so with one import of the compiler. A page's commands share a folder."""
    enter_copy_of_bundled_files(tmp_path, monkeypatch)
    printed = {}
    for page in PAGES:
        shutil.rmtree("out", ignore_errors=True)
        for line in shown_commands(page):
            if not is_synopsis(line) and runs_here(line):
                status = main(shlex.split(line)[1:])
                printed[page] = capfd.readouterr()
                assert status == 0, f"{page.name}: {line}\n{printed[page].out}{printed[page].err}"
    assert len(printed) >= 10

    def without_figures(output):
        return re.sub(r"\d[\d,.]*", "0", output).split()

    shown = without_figures(code(README, "fence")[0].partition("...")[0])
    assert shown == without_figures(printed[README].out)[: len(shown)]


def test_every_command_parses():
    top = program()
    for page in PAGES:
        blocks = shown_commands(page)
        for line in blocks + [span for span in code(page, "code_inline") if span.startswith("tinykiln ")]:
            name = line.split()[1]
            command = top if name.startswith("-") else top.commands[name]
            unknown = set(re.findall(r"(?<![-\w])--?[a-z][-\w]*", line)) - flags_of(command) - {"--help"}
            assert not unknown, f"{page.name}: {line}"
            if line in blocks and not is_synopsis(line):
                copy.copy(command).make_context(name, shlex.split(line)[2:], obj=Invocation(as_json=False))


def anchors(page):
    found = tokens(page)
    titles = [found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^-\w ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))
    return [target for target in targets if target and "://" not in target]


def test_links_lead_somewhere():
    broken = []
    for page in (*PAGES, *CHECKOUT.glob("examples/*/README.md")):
        for link in links(page):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} - set(links(README)) == set()


def test_the_readmes_figures_stand_in_the_docs():
    section = text(README).partition("## Figures")[2].partition("\n## ")[0]
    figures = re.findall(r"\d+\.\d+(?:x|%|(?= times))", section)
    measured = text(DOCS / "performance.md") + text(DOCS / "streaming.md")
    assert figures
    assert [figure for figure in figures if figure not in measured] == []


def test_every_command_and_flag_is_in_its_reference():
    top = program()
    commands = top.commands
    assert {f"tinykiln-{name}" for name in commands} - anchors(DOCS / "commands.md") == set()
    flags = {flag for command in (top, *commands.values()) for flag in flags_of(command)}
    assert "--cache-dir" in flags
    assert flags - code_words("commands.md") == set()


def names_in(value):
    """A call's keywords, or a result's fields with those of the records inside it."""
    if inspect.isfunction(value):
        for name, parameter in inspect.signature(value).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                yield from get_args(parameter.annotation)[0].__annotations__
            else:
                yield name
    elif dataclasses.is_dataclass(value):
        for name, kind in get_type_hints(value, localns=IMPORTED_LATE).items():
            yield name
            yield from names_in(kind)
    else:
        for argument in get_args(value):
            yield from names_in(argument)


def test_every_python_name_is_in_its_reference():
    names = {name for public, value in PUBLIC.items() for name in (public, *names_in(value))}
    assert {"vela_config", "snr_db"} < names
    assert names - code_words("python.md") == set()


def test_every_name_of_the_plugin_is_in_its_reference():
    from tinykiln.testing import DeployedModel, Kiln

    members = {name for kind in (DeployedModel, Kiln) for name in vars(kind) if not name.startswith("_")}
    options = set(re.findall(r'"(--kiln-\w+)"', text(CHECKOUT / "toolkit/testing/plugin.py")))
    assert (members | options) - code_words("testing.md") == set()


@pytest.mark.parametrize(
    ("header", "page", "prefix"),
    [
        ("targets/export/model.h.j2", "library.md", "model"),
        ("targets/export/chain.h.j2", "library.md", "model"),
        ("firmware/c/application.h.j2", "agent.md", "kws"),
        ("firmware/c/npu/tinykiln_npu.h", "npu-driver.md", "tinykiln_npu"),
    ],
)
def test_every_c_name_is_in_its_reference(header, page, prefix):
    source = re.sub(r"/\*.*?\*/|#ifndef.*?#define[^\n]*", "", text(CHECKOUT / header), flags=re.DOTALL)
    fillings = {"name": prefix, "NAME": prefix.upper(), "PORT": "MODEL_INPUT0", "loop.index0": "0"}
    for field, value in (fillings | {"input": "input0", "side": "input", "side | upper": "INPUT"}).items():
        source = source.replace(f"{{{{ {field} }}}}", value)
    names, known = set(re.findall(rf"\b{prefix}_\w+", source, re.IGNORECASE)), code_words(page)
    known |= {
        f"{prefix.upper()}_{word}" for word in known if page == "npu-driver.md"
    }  # as its table has them
    assert names
    assert names - known == set()


def files_in(*folders):
    return [
        path
        for folder in folders
        for path in (CHECKOUT / folder).rglob("*")
        if "__pycache__" not in path.parts
    ]


def test_troubleshooting_quotes_real_messages():
    source = "".join(text(path) for path in files_in(*SOURCE) if path.suffix == ".py")
    source = re.sub(r'"\s*\n\s*f?"', "", source)
    by_status = text(DOCS / "troubleshooting.md").partition("## Surprises")[0]
    cells = re.findall(r"^\| (`.*?`) \|", by_status, re.MULTILINE)
    parts = [
        part.strip() for cell in cells for quote in re.findall("`(.*?)`", cell) for part in quote.split("…")
    ]
    assert len(parts) > 40
    assert [part for part in parts if part not in source] == []


@pytest.mark.parametrize("page", ["architecture.md", "internals.md", "contributing.md"])
def test_the_source_files_that_a_page_names_exist(page):
    paths = [path.as_posix() for path in files_in(*SOURCE, "tests")]
    spans = code(DOCS / page, "code_inline")
    named = [span.rstrip("/") for span in spans if re.fullmatch(r"[a-z_\d./]*(/[a-z_\d.]*|\.py)", span)]
    assert named
    assert [name for name in named if not any(f"/{name}/" in f"{path}/" for path in paths)] == []
