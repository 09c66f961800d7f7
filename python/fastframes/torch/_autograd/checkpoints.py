"""Names the lines that saved the tensors which a checkpoint could not recompute."""

import traceback
from collections.abc import Iterator
from typing import Any

from ..._core import Stack
from ..._findings.provenance import merged
from ..._tracebacks import chain_of
from .._hooks import Part, Patch, Target
from .._internals import autograd
from .._side_table import SideTable
from .._stacks import current
from .._stacks.callers import called_from
from .._stacks.current import CallSite
from .._stacks.node_text import provenance_of
from . import compiled_functions, torch_api
from .torch_api import GradFn

_CHECKPOINT = "torch.utils.checkpoint"
_captures_by_holder: SideTable[Stack] = SideTable()


def capture_for_holder(_: None, holder: object) -> None:
    """Records the stack at which a checkpoint makes a `_Holder` in place of a saved tensor."""
    _captures_by_holder[holder] = current.capture(1)


def notes_about(error: BaseException, graph: list[GradFn]) -> Iterator[str]:
    """Yields a note for each line that saved a tensor which a `CheckpointError` is about."""
    for link in chain_of(error, None):  # With `debug=True`, torch raises a second error.
        positions: dict[CallSite, list[str]] = {}
        for position, holder in _differing_holders(link):
            positions.setdefault(_call_site_of(holder, graph), []).append(str(position))
        for site, (first, *others) in positions.items():
            if others:
                yield site.blame(
                    f"The tensors at positions {first}, {', '.join(others)} were saved"
                )
            else:
                yield site.blame(f"The tensor at position {first} was saved")
        if (holder := _first_unmatched_holder(link)) is not None:
            yield _call_site_of(holder, graph).describe(
                "The two runs part at or before the tensor saved"
            )


def _call_site_of(holder: object, graph: list[GradFn]) -> CallSite:
    """Returns where a holder's tensor was saved, if possible also inside a compiled function."""
    site = current.call_site(_captures_by_holder.get(holder) or Stack())
    if not site.compiled:
        return site
    for grad_fn in filter(torch_api.compiled_class_of, graph):
        held = map(torch_api.stored_in, torch_api.saved_by(grad_fn))
        if (index := next((n for n, each in enumerate(held) if each is holder), None)) is not None:
            inputs = autograd.saved_inputs_of_backward(grad_fn)[index : index + 1]
            lines = merged(provenance_of(user) for node in inputs for user in node.users)
            inner = lines or compiled_functions.lines_of(grad_fn)
            if inner.makers:
                return CallSite(called_from(site.stack, inner))
    return site


def _failed_check(error: BaseException) -> dict[str, Any]:
    """Returns the local variables of the frame that raised, if it is in torch's checkpoint code."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if frames and frames[-1].f_globals.get("__name__") == _CHECKPOINT:
        return dict(frames[-1].f_locals)
    return {}


def _differing_holders(error: BaseException) -> Iterator[tuple[int, object]]:
    """Yields the positions that the error's message lists, each with its holder."""
    check = _failed_check(error)
    for position, *_ in check.get("nb_meta_different", ()):
        yield position, check["self"].weak_holders[position]()


def _first_unmatched_holder(error: BaseException) -> object | None:
    """If the two runs saved unequal numbers of tensors, returns the first mismatch's holder."""
    check = _failed_check(error)
    run: Any = check.get("target_frame", check.get("self"))
    gid = check.get("gid")
    if gid is None or "nb_meta_different" in check or not hasattr(run, "weak_holders"):
        return None
    for reference, saved in zip(run.weak_holders, run.x_metadatas, strict=False):
        if (holder := reference()) is not None:
            handle = holder.handles.get(gid)
            again = run.recomputed[gid].get(handle) if handle else None
            expected = saved["dtype"], list(saved["shape"])
            if again is None or autograd.type_and_shape(again) != expected:
                return holder  # type: ignore[no-any-return]
    return None


PATCHES = Part(
    Patch(Target(f"{_CHECKPOINT}:_Holder.__init__"), after=capture_for_holder),
    assumes=(
        Target(
            f"{_CHECKPOINT}:_CheckpointFrame.check_recomputed_tensors_match",
            "nb_meta_different.append((idx,",
            "self.weak_holders",
            "self.x_metadatas",
            "self.recomputed[gid][holder.handles[gid]]",
        ),
        Target(f"{_CHECKPOINT}:_recomputation_hook", "target_frame = "),
    ),
    gives="notes on a `CheckpointError`",
)
