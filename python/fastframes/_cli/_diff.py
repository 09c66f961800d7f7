"""`fastframes diff`."""

import sys
from pathlib import Path

from ..report._diff import Diff
from ._inputs import load
from ._outputs import Outputs, write_or_tell


def diff(files: list[str], html: str | None) -> int:
    outputs = Outputs(None, html, None)
    outputs.check(inputs=files)
    found = Diff(*(load(Path(file), takes_models=False) for file in files))
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(str(found).encode(encoding, "backslashreplace").decode(encoding))
    if outputs.html:
        from ..report import _diff_page

        if not write_or_tell(outputs.html, _diff_page.render(found)):
            return 2
    return found.status
