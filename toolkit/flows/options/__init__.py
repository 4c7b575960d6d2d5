"""What a user can ask of a command. It imports nothing heavy, since --help is made from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from tinykiln.errors import InputError
from tinykiln.flows.options import groups
from tinykiln.flows.options.groups import DEFAULT_BOARD, DEFAULT_SAMPLES, StrPath
from tinykiln.flows.options.option import Option, flag_of, parsed

__all__ = ["DEFAULT_BOARD", "DEFAULT_SAMPLES", "OPTIONS", "Options", "Progress", "StrPath", "flag_of"]

Progress = Callable[[str, int, int], None]
"""Gets a step's name, the samples done and their total, which is 0 if it has none to count."""


@dataclass(frozen=True)
class Options:
    """Parsed values. One that was not given is None, False or empty."""

    device: groups.DeviceArgs = groups.DeviceArgs()
    data: groups.DataArgs = groups.DataArgs()
    export: groups.ExportArgs = groups.ExportArgs()
    limits: groups.LimitArgs = groups.LimitArgs()
    quantizer: groups.QuantizerArgs = groups.QuantizerArgs()
    samples: groups.SampleArgs = groups.SampleArgs()
    model: groups.ModelArgs = groups.ModelArgs()
    build: groups.BuildArgs = groups.BuildArgs()
    tuning: groups.TuningArgs = groups.TuningArgs()
    stream: groups.StreamArgs = groups.StreamArgs()
    chain: groups.ChainArgs = groups.ChainArgs()
    npu: groups.NpuArgs = groups.NpuArgs()
    given: Mapping[str, Any] = field(default_factory=dict)
    """By name, in the form in which each was given."""

    @staticmethod
    def parse(command: str, keywords: Mapping[str, Any]) -> "Options":
        if unknown := keywords.keys() - options_of(command).keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        return Options().updated(keywords)

    def updated(self, keywords: Mapping[str, Any]) -> "Options":
        changes: dict[str, Any] = {"given": dict(self.given)}
        for name, value in keywords.items():
            declared, group = OPTIONS[name], _GROUPS[name]
            if value is None or (declared.kind in (bool, list[str]) and not value):
                continue
            own = {name: parsed(declared, value, flag_of(name))}
            changes[group] = replace(changes.get(group, getattr(self, group)), **own)
            changes["given"][name] = value
        return replace(self, **changes)

    def value(self, name: str) -> Any:
        return getattr(getattr(self, _GROUPS[name]), name)

    def flags_that_need(self, name: str) -> list[str]:
        """Of those that were given."""
        return [flag_of(each) for each in options_that_need(name) if each in self.given]

    def refuse_idle(self, name: str, missing: str, remedy: str) -> None:
        """For when the option `name` is not in force."""
        if idle := self.flags_that_need(name):
            raise InputError(f"{idle[0]} has no effect without {missing}.", remedy)


_FIELDS = [
    (group.name, each) for group in fields(Options)[:-1] for each in fields(getattr(Options, group.name))
]
_GROUPS = {each.name: group for group, each in _FIELDS}
OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for _, each in _FIELDS}
TITLES: dict[str, str] = {name: getattr(Options, group).title for name, group in _GROUPS.items()}
"""The heading in --help of each option."""


def options_of(command: str) -> dict[str, Option]:
    return {name: each for name, each in OPTIONS.items() if command in each.commands}


def options_that_need(name: str) -> list[str]:
    return [key for key, each in OPTIONS.items() if each.needs == name]


def set_values(group: object) -> dict[str, Any]:
    """So that the defaults of the record that takes them hold for the rest."""
    return {name: value for name, value in vars(group).items() if value is not None}
