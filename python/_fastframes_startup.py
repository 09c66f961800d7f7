"""Runs when a Python process starts below `fastframes run`, and joins it to that job.

It stands outside the package and imports nothing new, so that a child that never imports torch
pays nothing. `fastframes.pth` imports it.
"""

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would take longer than the rest of the start.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


def _join() -> None:
    try:
        from fastframes._cli._session import join_job

        join_job()
    except Exception as error:  # The program must run in any case.
        print(f"fastframes: cannot watch process {os.getpid()}: {error!r}", file=sys.stderr)


class WaitingForTorch:
    """A finder for `sys.meta_path` that joins the job when something first looks for torch."""

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name != "torch" or self not in sys.meta_path:
            return None
        stop_waiting()
        _join()
        from importlib.util import find_spec

        return find_spec(name)  # Again from the start, since joining has added a finder there.


def stop_waiting() -> None:
    # A new list, or an import that is under way would skip a finder.
    sys.meta_path = [each for each in sys.meta_path if not isinstance(each, WaitingForTorch)]


if os.environ["FASTFRAMES_JOB"].startswith(f"{os.getpid()} "):
    _join()  # The process has been watched before, and has replaced its program with this one.
else:
    sys.meta_path.insert(0, WaitingForTorch())
