"""A command's --help, with its flags under headings."""

from typing import Any

from typer.core import TyperCommand

from tinykiln.flows.options import TITLES

MAIN = "Main options"
_OTHER = "Other options"
_FLAG_WIDTH = 26
_UNBREAKABLE = "\N{NON-BREAKING HYPHEN}"
"""Stands in for hyphens while text is wrapped, so that no flag is split over two lines."""


class SectionedCommand(TyperCommand):
    """Typer shows a flag's `rich_help_panel` only through Rich, which is slow to import."""

    def get_help(self, ctx: Any) -> str:
        return super().get_help(ctx).replace(_UNBREAKABLE, "-")

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {
            title: [] for title in ("Arguments", MAIN, *TITLES.values(), _OTHER)
        }
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                is_argument = parameter.param_type_name == "argument"
                title = "Arguments" if is_argument else getattr(parameter, "rich_help_panel", None) or _OTHER
                sections[title].append((row[0].ljust(_FLAG_WIDTH), row[1].replace("-", _UNBREAKABLE)))
        if not sections[MAIN]:
            sections["Options"] = sections.pop(_OTHER)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows, _FLAG_WIDTH)
