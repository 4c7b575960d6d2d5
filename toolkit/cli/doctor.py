"""`tinykiln doctor`."""

import json
from dataclasses import asdict

import tinykiln
from tinykiln.cli.options import Json
from tinykiln.cli.terminal import progress_line, show
from tinykiln.report.text import table


def doctor(as_json: Json = False) -> int:
    """Check the toolchain, runtimes, emulators, probes and ports."""
    with progress_line() as progress:
        progress("Checking this machine", 0, 0)
        checks = tinykiln.check_setup()
    problems = sum(check.status == "problem" for check in checks)
    if as_json:
        print(json.dumps({"problems": problems, "checks": [asdict(check) for check in checks]}, indent=2))
    else:
        rows: list[tuple[str, str, str]] = []
        for check in checks:
            rows.append((check.name, check.status, check.detail))
            rows += [("", "", check.remedy)] if check.remedy else []
        headline = (
            f"FAIL  {problems} of {len(checks)} checks found a problem"
            if problems
            else "OK  no problem found"
        )
        show([headline, *table(rows, "  ")], color="red" if problems else "green")
    return 1 if problems else 0
