"""`fastframes report`."""

import contextlib
import os
import sys
from pathlib import Path

from .._findings import Report
from ..report import _build, _json_format, _limits, _onnx, _pt2, _terminal
from ._outputs import Outputs, UsageError


def report(files: list[str], outputs: Outputs, redact: bool) -> int:
    if outputs.json and len(files) > 1:
        raise UsageError("--json takes one input file, since a JSON report holds one run")
    outputs.check(inputs=files)
    with contextlib.suppress(MemoryError):
        return _show(files, outputs, redact)
    # Raised out here, where what filled the memory has been freed.
    raise UsageError(f"{', '.join(files)}: there is not enough memory to show this")


def _show(files: list[str], outputs: Outputs, redact: bool) -> int:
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
        if path.suffix.lower() == ".onnx":  # The format has no mark of its own.
            return _onnx.load(path)
        with path.open("rb") as file:
            start = file.read(4096)
            if start.startswith(b"PK"):
                if not file.seekable():
                    raise _limits.ReportError("a .pt2 archive must be a file, not a pipe")
                return _pt2.load(path)
            _json_format.check_start(start)
            _limits.check_size(os.fstat(file.fileno()).st_size)
            data = start + file.read(_limits.MAX_BYTES)  # A pipe has no size to check first.
        _limits.check_size(len(data))
        return _json_format.loads(data)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except _limits.ReportError as error:
        raise UsageError(f"{path}: {error}") from None
