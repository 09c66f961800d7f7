"""Turns the cures for recompiles into code to paste, at a line of the user's own."""

from collections.abc import Sequence

from ..jobs import Job
from .editing import Edit
from .floats import edit_for_floats
from .sizes import edits_for_sizes


def edits_for(jobs: Sequence[Job]) -> dict[Job, Edit]:
    """The edit for each recompile that has a cure."""
    firsts = {job.start: job for job in reversed(jobs)}
    cured = [job for job in jobs if job.cure and firsts[job.start] is not job]
    for_floats = {job: edit for job in cured if (edit := edit_for_floats(job, jobs))}
    return for_floats | edits_for_sizes(cured, jobs)
