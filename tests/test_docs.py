"""The manual against the product: its commands run, its links lead somewhere, and nothing is left out."""

import copy
import re
import shlex
import shutil
from functools import cache

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command

from reference.pages import GENERATED, renewed
from support.manual import enter_copy_of_bundled_files, is_synopsis, runs_here
from support.needs import CHECKOUT
from support.running_chips import Nrf52840, behind_probes
from tinykiln.cli import main
from tinykiln.cli.commands import app
from tinykiln.cli.project import Invocation, add_projects

README, DOCS = CHECKOUT / "README.md", CHECKOUT / "docs"
USER_PAGES, DEV_PAGES = sorted(DOCS.glob("*.md")), sorted(DOCS.glob("dev/*.md"))
PAGES = [README, *USER_PAGES, *DEV_PAGES]
ON_A_CHIP = DOCS / "your-chip.md"
SOURCE = ("boards", "firmware", "quantize", "targets", "toolkit")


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
    for page in sorted(PAGES, key=lambda page: page == ON_A_CHIP):
        if page == ON_A_CHIP:  # last, as a patch turns the build cache off
            behind_probes(monkeypatch, Nrf52840())
        shutil.rmtree("out", ignore_errors=True)
        for line in shown_commands(page):
            if not is_synopsis(line) and runs_here(line, chips=["nrf52840"] * (page == ON_A_CHIP)):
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
    assert len(USER_PAGES) <= 20
    assert {f"docs/{page.name}" for page in USER_PAGES} - set(links(README)) == set()
    assert {page.name for page in DEV_PAGES} - set(links(DOCS / "dev/contributing.md")) == {"contributing.md"}


def test_the_readmes_figures_stand_in_the_docs():
    section = text(README).partition("## Figures")[2].partition("\n## ")[0]
    figures = re.findall(r"\d+\.\d+x", section)
    measured = text(DOCS / "performance.md")
    assert figures
    assert [figure for figure in figures if figure not in measured] == []


@pytest.mark.parametrize("page", GENERATED, ids=lambda page: page.name)
def test_a_generated_page_is_up_to_date(page):
    assert text(page) == renewed(page), "run `make docs`"


def test_every_flag_is_in_its_reference():
    flags = {flag for command in program().commands.values() for flag in flags_of(command)}
    assert "--cache-dir" in flags
    switches_off = {f"--no-{flag[2:]}" for flag in flags}
    assert flags - switches_off - code_words("commands.md") == set()


def test_every_name_of_the_plugin_is_in_its_reference():
    from tinykiln.testing import DeployedModel, Kiln

    members = {name for kind in (DeployedModel, Kiln) for name in vars(kind) if not name.startswith("_")}
    options = set(re.findall(r'"(--kiln-\w+)"', text(CHECKOUT / "toolkit/testing/plugin.py")))
    assert (members | options) - code_words("automating.md") == set()


@pytest.mark.parametrize(
    ("header", "page", "prefix"),
    [
        ("targets/export/model.h.j2", "integrating.md", "model"),
        ("targets/export/chain.h.j2", "integrating.md", "model"),
        ("firmware/c/application.h.j2", "integrating.md", "kws"),
        ("firmware/c/npu/tinykiln_npu.h", "ethos-u.md", "tinykiln_npu"),
    ],
)
def test_every_c_name_is_in_its_reference(header, page, prefix):
    source = re.sub(r"/\*.*?\*/|#ifndef.*?#define[^\n]*", "", text(CHECKOUT / header), flags=re.DOTALL)
    fillings = {"name": prefix, "NAME": prefix.upper(), "PORT": "MODEL_INPUT0", "loop.index0": "0"}
    for field, value in (fillings | {"input": "input0", "side": "input", "side | upper": "INPUT"}).items():
        source = source.replace(f"{{{{ {field} }}}}", value)
    names, known = set(re.findall(rf"\b{prefix}_\w+", source, re.IGNORECASE)), code_words(page)
    known |= {f"{prefix.upper()}_{word}" for word in known if page == "ethos-u.md"}  # as its table has them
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
    spans = code(DOCS / "dev" / page, "code_inline")
    named = [span.rstrip("/") for span in spans if re.fullmatch(r"[a-z_\d./]*(/[a-z_\d.]*|\.py)", span)]
    assert named
    assert [name for name in named if not any(f"/{name}/" in f"{path}/" for path in paths)] == []
