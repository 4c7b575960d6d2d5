"""The generated part of docs/commands.md."""

from dataclasses import fields

from typer.main import get_command

from reference.markdown import table
from tinykiln.cli.commands import app
from tinykiln.cli.project import add_projects
from tinykiln.flows.options import OPTIONS, Options, flag_of


def _commands():
    add_projects(app)
    return get_command(app).commands


def _row(name, commands):
    taking = {
        command: parameter
        for command, each in commands.items()
        for parameter in each.params
        if parameter.name == name
    }
    first = next(iter(taking.values()))
    usual = OPTIONS[name].help if name in OPTIONS else first.help
    others = {}
    for command, parameter in taking.items():
        if parameter.help != usual:
            others.setdefault(parameter.help, []).append(f"`{command}`")
    meaning = " ".join([usual, *(f"For {', '.join(names)}: {text}" for text, names in others.items())])
    metavar = OPTIONS[name].metavar if name in OPTIONS else first.metavar or ""
    spellings = first.opts if name in OPTIONS else [*first.opts, *first.secondary_opts[: name == "cache"]]
    flag = ", ".join(f"`{f'{each} {metavar}'.strip()}`" for each in spellings or [flag_of(name)])
    with_model = {command for command, each in commands.items() if each.params[0].name == "model"}
    return flag, meaning, _listed(taking, with_model)


def _listed(taking, with_model):
    if len(missing := with_model - set(taking)) < 2:
        return "".join(f"Not `{name}`" for name in missing)
    return ", ".join(f"`{name}`" for name in taking)


def text():
    commands = _commands()
    rows = [
        (f"`{f'tinykiln {name} {each.params[0].metavar or str()}'.strip()}`", each.help)
        for name, each in commands.items()
    ]
    parts = ["## The commands", table(("Command", "What it does"), rows)]
    parts += ["A flag below serves every command that takes a model, unless its last column says otherwise."]
    heads = ("Flag", "Meaning", "Commands")
    for group in fields(Options)[:-1]:
        rows = [_row(each.name, commands) for each in fields(group.default)]
        parts += [f"## {group.default.title}", table(heads, rows)]
    names = dict.fromkeys(each.name for command in commands.values() for each in command.params)
    own = [_row(name, commands) for name in names if name not in {*OPTIONS, "model"}]
    return "\n\n".join([*parts, "## Other flags", table(heads, own)])
