"""Names a notebook's cells as its reader knows them, and not by the kernel's temporary files."""

import sys

from .._core import Frame, Stack
from .._findings import Report
from .._findings.stacks import with_stacks
from .._stack import fields_of


def cell_names() -> dict[str, str]:
    """For each cell that has run in this process, its name by its file's."""
    module = sys.modules.get("IPython.core.interactiveshell")
    shell = module and module.InteractiveShell._instance
    numbers = getattr(shell and shell.compile, "_filename_map", {})
    return {filename: f"Cell [{number}]" for filename, number in list(numbers.items())}


def with_cell_names(report: Report) -> Report:
    if not (names := cell_names()):
        return report

    def renamed(stack: Stack) -> Stack:
        if not any(frame.filename in names for frame in stack):
            return stack
        return Stack(Frame(names.get(f.filename, f.filename), *fields_of(f)[1:]) for f in stack)

    report = with_stacks(report, renamed)
    report.sources = {names.get(name, name): lines for name, lines in report.sources.items()}
    return report
