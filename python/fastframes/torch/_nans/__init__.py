"""`find_nans`: follows each NaN from the operator that makes it to where it escapes."""

import contextlib
from collections.abc import Iterator

import torch

from .. import _settings
from .._hooks import Hook, Part, registry
from . import anomaly_mode, compatibility, compiled, finder, gradient_hooks, threads

HOOK = Hook(
    "nans",
    Part(finder.PATCHES, gradient_hooks.PATCHES, anomaly_mode.PATCHES, compatibility.PATCHES),
    is_for_a_block=True,
    needs=("dynamo", "inductor", "autograd"),
    adds_to={"autograd": compiled.PATCHES},
)


@contextlib.contextmanager
def find_nans() -> Iterator[None]:
    """Raise a FloatingPointError when a NaN escapes in the block, with the line that made it.

    It escapes into a Python number, the start of a backward pass, a gradient or a parameter. The
    block watches its own thread and the backward passes that this starts.
    """
    with _finding():
        yield


@contextlib.contextmanager
def find_nans_on_all_threads() -> Iterator[finder.Counts]:
    """Like `find_nans`, for `fastframes run`. Each other thread stays watched until it ends."""
    with _finding() as found, threads.watched_by(found):
        yield found.counts


@contextlib.contextmanager
def _finding() -> Iterator[finder.Finder]:
    with registry.holding(registry.claim_for(HOOK)):
        if not _settings.active_hooks.issuperset(("autograd", "nans")):
            raise RuntimeError(f"find_nans cannot work with torch {torch.__version__}")
        compiled.watch_existing_graphs()
        with finder.finding() as found:
            yield found
