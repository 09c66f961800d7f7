"""`fastframes diff`."""

import sys
from pathlib import Path

from ..report._diff import Diff
from ._inputs import load


def diff(files: list[str]) -> int:
    found = Diff(*(load(Path(file), takes_models=False) for file in files))
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(str(found).encode(encoding, "backslashreplace").decode(encoding))
    return found.status
