"""A process's rank, and the collectives that torch's flight recorder has seen it run."""

import functools
import pickle
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch

from ..._core import Frame, Stack
from ..._findings.processes import LOST_PEER, TIMED_OUT, Collective, ProcessGroup
from .._hooks import Part, Patch, Target
from .._internals import files
from .._reading import message_of
from .._stacks import current, source_map
from .journal import journal

_C10D = "torch.distributed.distributed_c10d"
# One recorder serves NCCL, and the other gloo. A release or a build may lack either.
_DUMPS = ("_dump_fr_trace", "_dump_nccl_trace")
_WITH_EQUAL_TENSORS = ("all_reduce", "broadcast", "reduce")
# Gloo raises a plain RuntimeError, which only its text tells from others.
_FROM_GLOO = re.compile(r"gloo[/\\]transport[/\\]|monitoredBarrier|caused pair closure")
# A rank that has run out of data answers the others' collectives from here.
_JOIN = files.in_torch("distributed/algorithms/join.py")


def after_new_default_group(_: None, pg: Any) -> None:
    if pg is not None:
        journal.note_rank(pg.rank(), pg.size())


def kind_of_failure(error: BaseException) -> str:
    """Whether a collective has timed out or has lost another rank. Empty for any other error."""
    if not isinstance(error, RuntimeError) or not torch.distributed.is_available():
        return ""
    message = message_of(error)
    if not (isinstance(error, torch._C._DistError) or _FROM_GLOO.search(message)):
        return ""
    return TIMED_OUT if re.search(r"timed? ?out|monitoredBarrier", message, re.I) else LOST_PEER


def process_groups() -> tuple[ProcessGroup, ...] | None:
    """Each group with its latest collectives. None if the flight recorder has none at all."""
    by_name: dict[str, list[Collective]] = {}
    users_frames = functools.cache(_users_frames)
    for entry in _recorded():
        number, name = entry["collective_seq_id"], entry["profiling_name"].rpartition(":")[2]
        collectives = by_name.setdefault(entry["process_group"][0], [])
        if collectives and number < collectives[-1].number:  # A new group has taken the name.
            collectives.clear()
        frames = tuple((f["filename"], f["line"], f["name"]) for f in entry.get("frames", ()))
        tensors = _tensors_of(entry) if name in _WITH_EQUAL_TENSORS else ""
        time = round(entry["time_created_ns"] / 1e9, 3)
        collectives.append(Collective(number, name, tensors, users_frames(frames), time))
    if not by_name:
        return None
    world = sys.modules[_C10D]._world
    ranks = {name: world.pg_group_ranks.get(group, ()) for group, name in world.pg_names.items()}
    return tuple(
        ProcessGroup(name, tuple(ranks.get(name, ())), tuple(collectives))
        for name, collectives in by_name.items()
    )


def _recorded() -> Iterator[dict[str, Any]]:
    native = sys.modules.get("torch._C._distributed_c10d")
    for dump in filter(None, (getattr(native, name, None) for name in _DUMPS)):
        yield from (each for each in pickle.loads(dump()).get("entries", ()) if not each["is_p2p"])


def _tensors_of(entry: dict[str, Any]) -> str:
    pairs = zip(entry["input_dtypes"], entry["input_sizes"], strict=True)
    return ", ".join(f"{dtype.lower()}{list(sizes)}" for dtype, sizes in pairs)


def _users_frames(innermost_first: tuple[tuple[str, int, str], ...]) -> Stack:
    if any(filename == _JOIN and name == "__exit__" for filename, _, name in innermost_first):
        return Stack()
    stack = Stack(Frame(*fields) for fields in reversed(innermost_first))
    return current.call_site(stack, lines_at=source_map.lines_at).stack


PATCHES = Part(
    Patch(Target(f"{_C10D}:_update_default_pg"), after=after_new_default_group),
    assumes=(Target(f"{_C10D}:_World", "pg_names", "pg_group_ranks"),),
    gives="the rank of a process that torchrun has not started",
)
