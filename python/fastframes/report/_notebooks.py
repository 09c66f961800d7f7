"""Names a notebook's cells as its reader knows them, and not by the kernel's temporary files."""

import os
import sys

from .._findings import Report
from .._findings.stacks import with_filenames


def cell_names() -> dict[str, str]:
    """For each cell that has run in this process, its name by its file's."""
    module = sys.modules.get("IPython.core.interactiveshell")
    shell = module and module.InteractiveShell._instance
    numbers = getattr(shell and shell.compile, "_filename_map", {})
    return {filename: f"Cell [{number}]" for filename, number in list(numbers.items())}


def with_cell_names(report: Report) -> Report:
    if not (names := cell_names()):
        return report
    report = with_filenames(report, names)
    for index, finding in enumerate(report.findings):
        for filename, name in names.items() if finding.code else ():
            advice = finding.advice.replace(f" {os.path.basename(filename)}:", f" {name}:")
            report.findings[index] = finding = finding._replace(advice=advice)
    report.sources = {names.get(name, name): lines for name, lines in report.sources.items()}
    return report
