"""The files that a command reads."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from .._findings import Report
from ..report import _json_format, _limits, _onnx, _pt2
from ._outputs import UsageError


@contextlib.contextmanager
def _errors_of(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except _limits.ReportError as error:
        raise UsageError(f"{path}: {error}") from None


def load(path: Path, *, takes_models: bool) -> Report:
    with _errors_of(path), path.open("rb") as file:
        start = file.read(4096)
        is_onnx = path.suffix.lower() == ".onnx"  # The format has no mark of its own.
        if is_onnx or start.startswith(b"PK"):
            if not takes_models:
                raise _limits.ReportError("not a JSON report; a saved model records no compiles")
            if not file.seekable():
                raise _limits.ReportError("a saved model must be a file, not a pipe")
            return _onnx.load(path) if is_onnx else _pt2.load(path)
        _json_format.check_start(start)
        _limits.check_size(os.fstat(file.fileno()).st_size)
        # In pieces, since `read` reserves all that it is asked for, and a pipe has no size.
        data = bytearray(start)
        while piece := file.read(1 << 20):
            data += piece
            _limits.check_size(len(data))
        return _json_format.loads(bytes(data))
