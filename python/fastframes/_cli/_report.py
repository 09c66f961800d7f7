"""`fastframes report`."""

import sys
from pathlib import Path

from ..report import _build, _terminal
from ._inputs import load
from ._outputs import Outputs, UsageError


def report(files: list[str], outputs: Outputs, redact: bool) -> int:
    if outputs.json and len(files) > 1:
        raise UsageError("--json takes one input file, since a JSON report holds one run")
    outputs.check(inputs=files)
    reports = [load(Path(file), takes_models=True) for file in files]
    if redact:
        reports = [_build.redacted(each) for each in reports]
    written = outputs.write(reports)
    if len(reports) == 1:
        _terminal.print_report(reports[0], sys.stderr)
    else:
        _terminal.print_comparison(reports, sys.stderr)
    return 0 if written else 1
