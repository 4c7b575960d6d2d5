"""The pytest plugin. pytest loads it in every run, so the rest of tinykiln is imported only when used."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from tinykiln.errors import KilnError

if TYPE_CHECKING:
    from tinykiln.device.unit import BoardUnit, UserFirmware
    from tinykiln.testing.kiln import Kiln

_UNITS = pytest.StashKey[dict[str, list["BoardUnit | UserFirmware"]]]()
_KILNS = pytest.StashKey[dict[str, "Kiln"]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tinykiln", "models on boards")
    group.addoption(
        "--kiln-board",
        action="append",
        default=[],
        metavar="BOARD",
        help="Run on this board: a name or a board file. Repeat it for several. The default is virtual-m4.",
    )
    group.addoption(
        "--kiln-chip",
        action="append",
        default=[],
        metavar="CHIP",
        help="Run on this chip, by pyOCD's name for it, through the only debug probe.",
    )
    group.addoption(
        "--kiln-port",
        action="append",
        default=[],
        metavar="PORT",
        help="A port or pyserial URL: one for each --kiln-board in order, or several for one board. "
        "Without --kiln-board, it connects to your own firmware.",
    )
    group.addoption(
        "--kiln-baud",
        type=int,
        metavar="RATE",
        help="The baud rate of your own firmware. The default is 115200.",
    )
    group.addoption("--kiln-rack", metavar="RACK.toml", help="Run on the boards that this rack file lists.")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_KILNS] = {}
    if any(config.getoption(f"kiln_{name}") for name in ("board", "chip", "port", "baud", "rack")):
        _units(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "kiln" in metafunc.fixturenames:
        metafunc.parametrize("kiln", list(_units(metafunc.config)), indirect=True, scope="session")


@pytest.fixture(scope="session")
def kiln(request: pytest.FixtureRequest) -> Iterator["Kiln"]:
    """Deploys models to a board. A test that uses it runs once for each board."""
    from tinykiln.testing.bench import Bench
    from tinykiln.testing.kiln import Kiln

    # pytest may set this up again on coming back to a board, and the compiled models should last.
    kilns = request.config.stash[_KILNS]
    if request.param not in kilns:
        worker = getattr(request.config, "workerinput", {}).get("workerid", "gw0")
        kilns[request.param] = Kiln(Bench(_units(request.config)[request.param], int(worker.lstrip("gw"))))
    yield kilns[request.param]
    kilns[request.param]._bench.release()


@pytest.hookimpl(trylast=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Reach the unit of a fixture's model now, so that a dead one is an error and not a failed test."""
    fixtures = list(getattr(item, "funcargs", {}).values())
    for each in item.config.stash[_KILNS].values():
        each._start_test(fixtures)


@pytest.hookimpl(hookwrapper=True)  # the newer form would stop an old pytest from starting at all
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, None, None]:
    yield
    for each in item.config.stash[_KILNS].values():
        item.user_properties += each._finish_test()


def _units(config: pytest.Config) -> dict[str, list["BoardUnit | UserFirmware"]]:
    if _UNITS not in config.stash:
        from tinykiln.testing.rack import choose_units

        rack = config.getoption("kiln_rack")
        try:
            config.stash[_UNITS] = choose_units(
                config.getoption("kiln_board"),
                config.getoption("kiln_port"),
                Path(rack) if rack else None,
                config.getoption("kiln_baud"),
                config.getoption("kiln_chip"),
            )
        except KilnError as error:
            raise pytest.UsageError(str(error)) from None
    return config.stash[_UNITS]
