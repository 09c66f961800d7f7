"""Keeps the time of an import during a compile from being charged to a line of the user's.

Torch imports much of itself on first use, which is no fault of the line that happens to be first.
"""

import functools
import importlib._bootstrap
import weakref
from time import perf_counter

from ..._core import collection_seconds
from .. import _faults
from .._hooks import Part
from . import jobs
from .clock import Import


def _note_start(name: str) -> None:
    """Python frees a module's lock when its import ends, which is how the end is seen."""
    job = jobs.running_job()
    reference = vars(importlib._bootstrap)["_module_locks"].get(name)
    if job is None or job.clock.is_importing or (lock := reference and reference()) is None:
        return
    end: list[tuple[float, float]] = []
    readings = zip(iter(perf_counter, None), iter(collection_seconds, None), strict=False)
    # All of this is native, since a weak reference's callback in Python would swallow a Ctrl-C.
    note_end = functools.partial(next, map(end.append, readings))
    job.clock.start_import(Import(end, weakref.ref(lock, note_end)))


class ImportObserver:
    """A finder for `sys.meta_path` that finds nothing, and so changes no import."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        try:
            _note_start(name)
        except Exception as fault:
            _faults.report_unless_from_signal(("recorder",), "an import", fault)


observer = ImportObserver()
PATCHES = Part(called_natively=(ImportObserver.find_spec,))
