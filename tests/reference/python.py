"""The generated part of docs/python.md, from the public names' signatures and docstrings."""

import ast
import dataclasses
import importlib
import inspect
import itertools
import re
import textwrap
from typing import get_args

import tinykiln
from reference.markdown import table
from tinykiln.flows.options.keywords import BuildKeywords, CommonKeywords
from tinykiln.flows.results import NOT_IN_JSON

PRIVATE = set(NOT_IN_JSON) - {"inspection"}
SHARED = {"every call that takes a model": CommonKeywords, "all but `quantize_model`": BuildKeywords}


def _prose(docstring):
    return " ".join(docstring.split())


def _names(names):
    return ", ".join(f"`{name}`" for name in names)


def _call(name, function):
    signature, shown, keywords = inspect.signature(function), [], []
    for each in signature.parameters.values():
        if each.kind is each.VAR_KEYWORD:
            given = get_args(each.annotation)[0].__annotations__
            is_compiling = given.keys() >= BuildKeywords.__annotations__.keys()
            shared = (BuildKeywords if is_compiling else CommonKeywords).__annotations__
            keywords = [key for key in given if key not in shared]
        shown.append(each.replace(annotation=each.empty))
    returned = inspect.formatannotation(signature.return_annotation).strip("'")
    returned = re.sub(r"[a-z_.]+[.]|(?<=ndarray).*", "", returned)
    line = f"    {name}{inspect.Signature(shown)} -> {returned}"
    paragraphs = [_prose(each) for each in inspect.getdoc(function).split("\n\n")]
    return [f"### {name}", line, *paragraphs, *[f"Its own options are {_names(keywords)}."] * bool(keywords)]


def _fields(kind):
    """The name, the type as it is written, and any docstring of each."""
    body = ast.parse(textwrap.dedent(inspect.getsource(kind))).body[0].body
    for statement, after in itertools.pairwise([*body, None]):
        if isinstance(statement, ast.AnnAssign) and statement.target.id not in PRIVATE:
            written = ast.unparse(statement.annotation).strip("'")
            said = after.value.value if isinstance(after, ast.Expr) else ""
            yield statement.target.id, written, _prose(said)


def _records_in(kind):
    """Those that its module imports only for the type checker are found by their import statements."""
    module = inspect.getmodule(kind)
    imports = (x for x in ast.walk(ast.parse(inspect.getsource(module))) if isinstance(x, ast.ImportFrom))
    homes = {alias.name: each.module for each in imports for alias in each.names}
    for word in re.findall(r"\b[A-Z]\w+", " ".join(written for _, written, _ in _fields(kind))):
        found = getattr(importlib.import_module(homes[word]) if word in homes else module, word, None)
        if dataclasses.is_dataclass(found):
            yield found


def _results(public):
    kinds = sorted(filter(dataclasses.is_dataclass, public), key=lambda kind: kind.__name__ != "DeployResult")
    for kind in kinds:
        kinds += [each for each in dict.fromkeys(_records_in(kind)) if each not in kinds]
    described = {}
    for kind in kinds:
        about = [] if kind.__doc__.startswith(f"{kind.__name__}(") else [_prose(kind.__doc__)]
        about += [f"It also has the fields of `{base.__name__}`." for base in kind.__bases__ if base in kinds]
        about += ["The property `passed` is true if there are no failures."] * hasattr(kind, "passed")
        rows, groups = [], {}
        for name, written, said in _fields(kind):
            first = described.setdefault((name, said), kind.__name__)
            if not said:
                groups.setdefault("It has {}.", []).append(f"`{name}` (`{written}`)")
            elif first != kind.__name__:
                groups.setdefault(f"See `{first}` for {{}}.", []).append(f"`{name}`")
            else:
                rows.append((f"`{name}`", f"`{written}`", said))
        about += [sentence.format(", ".join(names)) for sentence, names in groups.items()]
        yield from (f"### {kind.__name__}", " ".join(about))
        if rows:
            yield table(("Field", "Type", "Meaning"), rows)


def text():
    public = {name: getattr(tinykiln, name) for name in ("deploy", *tinykiln.__all__)}
    calls = [part for name, x in public.items() if inspect.isfunction(x) for part in _call(name, x)]
    listed, options = set(), []
    for takers, keywords in SHARED.items():
        options.append(
            f"These are for {takers}: {_names(x for x in keywords.__annotations__ if x not in listed)}."
        )
        listed |= keywords.__annotations__.keys()
    errors = [
        (f"`{name}`", str(kind.exit_status), _prose(kind.__doc__))
        for name, kind in public.items()
        if inspect.isclass(kind) and issubclass(kind, Exception)
    ]
    return "\n\n".join(
        [
            *("## Calls", *calls, "## Shared options", *options),
            *("## Errors", table(("Error", "Exit status", "Meaning"), errors)),
            *("## Results", *_results(public.values())),
        ]
    )
