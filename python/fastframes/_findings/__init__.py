"""The data that the torch layer writes and the reports read. Nothing here imports torch."""

from .._core import Stack
from .processes import Failure, Process
from .public import Compile, Kernel, Origin, Step
from .records import CompileRecord, Finding, Operation, Profile, Report, ThreadGroup, Watched

# Pickles of earlier releases name this class for a stack that only started a trace.
StartingLine = Stack

__all__ = [
    "Compile",
    "CompileRecord",
    "Failure",
    "Finding",
    "Kernel",
    "Operation",
    "Origin",
    "Process",
    "Profile",
    "Report",
    "Step",
    "ThreadGroup",
    "Watched",
]
