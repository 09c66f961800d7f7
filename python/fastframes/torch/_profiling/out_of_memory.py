"""Notes on an out-of-memory error which lines and layers hold the most."""

import re
from collections import Counter

import torch

from ..._core import Stack
from .._notes import Note, add_note
from .._reading import message_of
from .ledger import Ledger

_MOST_ROWS = 5
_HOSTS_MESSAGE = re.compile(r"DefaultCPUAllocator: (can't allocate|not enough) memory")


def is_meant_by(error: Exception) -> bool:
    is_hosts = isinstance(error, RuntimeError) and _HOSTS_MESSAGE.search(message_of(error))
    return bool(is_hosts) or isinstance(error, torch.OutOfMemoryError | MemoryError)


def add_holders(error: Exception, ledger: Ledger) -> None:
    from ...report._words import quantity

    is_on_device = ledger.has_device_memory and isinstance(error, torch.OutOfMemoryError)
    # By now, the error has freed what only the frames that it left had in hand.
    held = ledger.memories[is_on_device].so_far().at_peak
    stacks: dict[tuple[str, int | None], Stack] = {}
    lines: Counter[tuple[str, int | None]] = Counter()
    layers: Counter[str] = Counter()
    for account, size in held.items():
        for stack in account.stacks:
            stacks.setdefault(line := (stack[-1].filename, stack[-1].lineno), stack)
            lines[line] += size // len(account.stacks)
        for layer in (each.today() for each in account.layers):
            name = re.sub(r"(?<=\.)\d+(?=\.)", "*", f"{layer.root}.{layer.path}").removesuffix(".")
            layers[name] += size // len(account.layers)
    if not lines:
        return
    total = quantity(sum(held.values()), "bytes")
    rows = [f"At this step's peak, the profile saw {total} alive. The most was made at:"]
    places = []
    for line, size in lines.most_common(_MOST_ROWS):
        frame, amount = stacks[line][-1], quantity(size, "bytes")
        rows.append(f"  {amount:>9}  {frame.filename}:{frame.lineno}  {frame.line}")
        places.append((f"{amount} of the peak was made at:", stacks[line]))
    if layers:
        rows.append("and in these layers:")
        rows += (
            f"  {quantity(size, 'bytes'):>9}  {name}"
            for name, size in layers.most_common(_MOST_ROWS)
        )
    note = Note("\n".join(rows))
    note.places = tuple(places)
    add_note(error, note)
