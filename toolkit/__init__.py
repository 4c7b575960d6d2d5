"""From a trained network to a validated microcontroller."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tinykiln.boards import Board, list_boards
    from tinykiln.errors import BoardError, BudgetError, InputError, KilnError, UnsupportedError, VerdictError
    from tinykiln.flows.api import compile_model, deploy, inspect_model, profile, quantize_model, validate
    from tinykiln.flows.doctor import Check, check_setup
    from tinykiln.flows.results import (
        CompileResult,
        DeployResult,
        InspectResult,
        Layer,
        NpuResult,
        ProfiledLayer,
        ProfileResult,
        QuantizeResult,
        StreamResult,
    )
    from tinykiln.frontends.training import compute_features
    from tinykiln.report.model_page import write_report

__all__ = [
    "Board",
    "BoardError",
    "BudgetError",
    "Check",
    "CompileResult",
    "DeployResult",
    "InputError",
    "InspectResult",
    "KilnError",
    "Layer",
    "NpuResult",
    "ProfileResult",
    "ProfiledLayer",
    "QuantizeResult",
    "StreamResult",
    "UnsupportedError",
    "VerdictError",
    "check_setup",
    "compile_model",
    "compute_features",
    "deploy",
    "inspect_model",
    "list_boards",
    "profile",
    "quantize_model",
    "validate",
    "write_report",
]

_HOMES = (
    "errors",
    "flows.results",
    "boards",
    "flows.doctor",
    "frontends.training",
    "flows.api",
    "report.model_page",
)
"""They are imported in this order until one has the name, so the quick ones come first."""

if not TYPE_CHECKING:  # hidden, so that type checkers still catch a misspelt name

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'tinykiln' has no attribute {name!r}")
        homes = (import_module(f"tinykiln.{home}") for home in _HOMES)
        return next(getattr(home, name) for home in homes if hasattr(home, name))

    def __dir__() -> list[str]:
        return __all__
