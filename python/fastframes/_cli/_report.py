"""`fastframes report`."""

import sys
from pathlib import Path

from .._findings import Report
from ..report import _build, _json_format, _pt2, _terminal
from ._outputs import Outputs, UsageError


def report(files: list[str], outputs: Outputs, redact: bool) -> int:
    if outputs.json and len(files) > 1:
        raise UsageError("--json takes one input file, since a JSON report holds one run")
    outputs.check(inputs=files)
    reports = [_load(Path(file)) for file in files]
    if redact:
        reports = [_build.redacted(each) for each in reports]
    written = outputs.write(reports)
    if len(reports) == 1:
        _terminal.print_report(reports[0], sys.stderr)
    else:
        _terminal.print_comparison(reports, sys.stderr)
    return 0 if written else 1


def _load(path: Path) -> Report:
    try:
        with path.open("rb") as file:
            start = file.read(2)
            return _pt2.load(path) if start == b"PK" else _json_format.loads(start + file.read())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except _json_format.ReportError as error:
        raise UsageError(f"{path}: {error}") from None
