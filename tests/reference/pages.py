"""The pages of the manual whose second part is written from the code."""

from reference import commands, python
from support.needs import CHECKOUT

MARKER = "<!-- `make docs` writes the rest of this page from the code. -->"
GENERATED = {CHECKOUT / "docs" / "commands.md": commands.text, CHECKOUT / "docs" / "python.md": python.text}


def renewed(page):
    written, marker, _ = page.read_text("utf-8").partition(MARKER)
    return f"{written}{marker}\n\n{GENERATED[page]()}\n"
