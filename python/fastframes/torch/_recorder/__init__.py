"""`record`: gathers the findings and the times of compiles, exports and traces."""

import contextlib
from collections.abc import Iterator

from ..._filter import FrameFilter
from ..._on_import import keep_on_meta_path
from .. import _faults, _settings
from .._errors import compiling
from .._hooks import Hook, Part, registry
from .._recompiles import reasons
from . import (
    clock,
    collectives,
    compiles,
    imports,
    kernel_times,
    kernels,
    shape_guards,
    skips,
    timing,
    tracing,
    uncompiled,
)
from .journal import Log, journal
from .recording import Recording

_NEEDED_BY_THE_GATE = ("shapes", "fx", "dynamo", "recorder")


def _follow_claims() -> None:
    """Points the journal at the open recordings, and notes in them what this torch cannot show."""
    uncompiled.settle()
    states = (claim.state for claim in registry.open_claims())
    journal.write_to([state for state in states if isinstance(state, Log)])
    for name in (*HOOK.needs, HOOK.name):
        if (loaded := registry.loaded_hook(name)) is None:
            continue
        why = loaded.why_unavailable
        if why and name in _NEEDED_BY_THE_GATE:
            journal.note_gap(f"the {name} hook was unavailable: {why}")
        else:
            parts = [f"the {name} hook: {why}"] if why else loaded.missing
            journal.note_missing(parts, loaded.unseen_kinds)
    is_on = HOOK.name in _settings.active_hooks
    clock.time_collections(is_on)
    if not is_on:
        uncompiled.stop_listening()
    keep_on_meta_path(imports.observer, is_on)


HOOK: Hook = Hook(
    "recorder",
    # What `check` counts.
    Part(
        compiles.PATCHES, uncompiled.PATCHES, shape_guards.PATCHES, tracing.GRAPHS, imports.PATCHES
    ),
    extras=(
        reasons.PATCHES,
        compiling.PATCHES,
        tracing.SYMBOLS,
        tracing.GUARDS,
        kernels.PATCHES,
        kernels.CHOICES,
        skips.PATCHES,
        collectives.PATCHES,
        compiles.CLOCK,
        compiles.BACKWARD_CLOCK,
        *timing.PARTS,
        *kernel_times.PARTS,
    ),
    is_for_a_block=True,
    needs=("shapes", "fx", "dynamo", "inductor"),
    on_change=_follow_claims,
)
_faults.listeners.append(journal.note_gap)


@contextlib.contextmanager
def record(*, frame_filter: FrameFilter | None = None) -> Iterator[Recording]:
    """Gather every origin made inside the block, on any thread. It turns on the hooks it needs."""
    claim, recording = registry.claim_for(HOOK, frame_filter), Recording()
    claim.state = recording._log
    claim.on_uninstall = lambda: journal.note_gap("`uninstall` was called during the recording")
    with registry.holding(claim):
        try:
            yield recording
        except Exception as error:
            recording._fail_with(error)
            raise
