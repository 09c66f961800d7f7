"""Keeps anomaly mode on while operators are watched, so that autograd nodes have their lines."""

import contextlib
from collections.abc import Iterator

import torch

from .._hooks import Part, Patch, Target
from .._locks import fork_safe_lock
from .shielding import undone_by

_lock = fork_safe_lock()
# All threads share the mode. For each open block: its two settings before the first block opened.
_blocks: dict[object, tuple[bool, bool]] = {}


@contextlib.contextmanager
def kept_on() -> Iterator[None]:
    block = object()
    with _lock:
        now = torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()
        before = next(iter(_blocks.values()), now)

    def close() -> None:
        with _lock:
            _blocks.pop(block, None)
            if not _blocks:
                torch.set_anomaly_enabled(*before)

    with undone_by(close):
        _blocks[block] = before
        turn_on_again(None)
        yield


def turn_on_again(_: None, /, *args: object, **kwargs: object) -> None:
    with _lock:
        if _blocks and not torch.is_anomaly_enabled():
            torch.set_anomaly_enabled(True, False)


PATCHES = Part(Patch(Target("torch._C:set_anomaly_enabled"), after=turn_on_again))
