"""How each process of a job ended, or where it stood when its report was written."""

from typing import NamedTuple

from .._core import Stack

# A process's `ending` is one of these, or the name of the signal that ended it.
EXITED, RUNNING = "exited", "running"
TIMED_OUT, LOST_PEER = "timeout", "lost peer"


class Failure(NamedTuple):
    """The exception that ended a process."""

    type: str
    message: str
    stack: Stack
    # The stacks that our notes on it show, each with the sentence that introduces it.
    places: tuple[tuple[str, Stack], ...] = ()
    # TIMED_OUT or LOST_PEER for a collective's error, whose cause lies with another rank.
    collective: str = ""
    cause: Stack = Stack()  # The lines that our notes blame, if any.


class ThreadStack(NamedTuple):
    """Where one thread stood."""

    name: str  # Empty for the main thread.
    stack: Stack  # The user's frames.
    inside: str = ""  # The function of torch's or Python's that it has called, such as "barrier".


class Collective(NamedTuple):
    """One collective operation, as torch's flight recorder has it."""

    number: int  # It counts from 1 in each process group.
    name: str  # Such as "all_reduce".
    tensors: str  # Their types and sizes, if all ranks must give the same.
    stack: Stack
    time: float


class ProcessGroup(NamedTuple):
    name: str
    ranks: tuple[int, ...]  # Empty if the group had been destroyed.
    collectives: tuple[Collective, ...]  # The latest ones, oldest first.


class Process(NamedTuple):
    id: int
    rank: int | None = None
    world_size: int | None = None
    ending: str = EXITED
    time: float = 0  # Of its failure, or else of its report, in seconds since 1970.
    failure: Failure | None = None
    threads: tuple[ThreadStack, ...] = ()  # Empty for a process that ended by itself.
    groups: tuple[ProcessGroup, ...] | None = None  # None if its collectives are not known.
    handling: Failure | None = None  # What its main thread was handling when it was stopped.

    @property
    def label(self) -> str:
        return f"process {self.id}" if self.rank is None else f"rank {self.rank}"
