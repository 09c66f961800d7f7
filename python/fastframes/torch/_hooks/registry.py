"""Switches hooks on and off. A module of torch is patched once the program has imported it."""

import contextlib
import importlib
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import ModuleType

from ... import _on_import
from ..._filter import FrameFilter, checked_filter
from .. import _faults, _settings
from .._locks import fork_safe_lock
from . import patching
from .declarations import Hook
from .loading import LoadedHook

HOOKS: dict[str, Hook] = {}  # In the order in which their patches apply, innermost first.


@dataclass(eq=False)
class Claim:
    """What `install`, or one block such as `enabled` or `record`, asks for."""

    hooks: tuple[str, ...]
    frame_filter: FrameFilter | None = None
    state: object = None  # For the block's own feature.
    on_uninstall: Callable[[], None] | None = None


_lock = fork_safe_lock()
_installed = Claim(())
# The open blocks, oldest first. All other state follows from these claims, in `_apply_claims`.
_blocks: dict[Claim, None] = {}
_loaded: dict[str, LoadedHook] = {}  # Each hook that is claimed, though it may be unavailable.
_warned: set[str] = set()


def register(*hooks: Hook) -> None:
    for hook in hooks:
        HOOKS[hook.name] = hook
        for name, extra in hook.adds_to.items():
            HOOKS[name] = replace(HOOKS[name], extras=(*HOOKS[name].extras, extra))


def install(*hooks: str, frame_filter: FrameFilter | None = None) -> None:
    """Turn hooks on for the whole process: the named ones, or all.

    Calling it again adds hooks, and replaces the filter if one is given. A hook that this torch
    cannot support stays off, and warns once.
    """
    claim = _checked_claim(hooks, frame_filter)
    _wait_for_imports()
    with _lock:
        _installed.hooks = tuple(dict.fromkeys(_installed.hooks + claim.hooks))
        _installed.frame_filter = frame_filter or _installed.frame_filter
        _apply_claims()


def uninstall() -> None:
    """Turn every hook off, and put back all that was replaced in torch."""
    with _lock:
        for claim in list(_blocks):
            if claim.on_uninstall:
                claim.on_uninstall()
        _blocks.clear()
        _installed.hooks, _installed.frame_filter = (), None
        _faults.forget()
        _apply_claims()


def enabled(
    *hooks: str, frame_filter: FrameFilter | None = None
) -> contextlib.AbstractContextManager[None]:
    """Like `install`, until the `with` block ends. Blocks nest, and what was on before stays on."""
    return holding(_checked_claim(hooks, frame_filter))


def status() -> dict[str, str]:
    """For each hook: "active", "not installed", or "unavailable: " and the reason.

    For each part of an active hook that this torch cannot support, ", without " and that part
    follow. After a fault of a hook's own, ", but: " and the fault follow, until `uninstall`. The
    "recorder" is listed while a recording is open, as are "profiler", "nans" and "gradients" in
    their blocks, and each of them after a fault.
    """
    with _lock:
        statuses = {hook: _status_of(hook) for hook in HOOKS}
    usual = _usual_hooks()
    return {hook: now for hook, now in statuses.items() if hook in usual or now != "not installed"}


def claim_for(hook: Hook, frame_filter: FrameFilter | None = None) -> Claim:
    """What a feature's block asks for: its own hook, and those that it needs and can have."""
    checked_filter(frame_filter)
    needed = (name for name in hook.needs if name in _usual_hooks())
    return Claim((*needed, hook.name), frame_filter)


def open_claims() -> list[Claim]:
    return list(_blocks)


def loaded_hook(hook: str) -> LoadedHook | None:
    """None unless something claims the hook."""
    return _loaded.get(hook)


def _installable_hooks() -> list[str]:
    return [name for name, hook in HOOKS.items() if not hook.is_for_a_block]


def _usual_hooks() -> tuple[str, ...]:
    """What `install()` turns on."""
    return tuple(name for name in _installable_hooks() if not HOOKS[name].core.is_too_new)


def _status_of(hook: str) -> str:
    found = _loaded.get(hook)
    if found and found.why_unavailable:
        return f"unavailable: {found.why_unavailable}"
    state = ", without ".join(["active", *found.missing]) if found else "not installed"
    faults = _faults.of_hook(hook)
    return f"{state}, but: {'; '.join(faults)}" if faults else state


def _checked_claim(hooks: tuple[str, ...], frame_filter: FrameFilter | None) -> Claim:
    for hook in hooks:
        if not isinstance(hook, str):
            raise TypeError(f"name each hook with a str of its own, not {type(hook).__name__}")
        if hook not in (known := _installable_hooks()):
            raise ValueError(f"unknown hook {hook!r}; the hooks are {', '.join(known)}")
    checked_filter(frame_filter)
    return Claim(hooks or _usual_hooks(), frame_filter)


@contextlib.contextmanager
def holding(claim: Claim) -> Iterator[None]:
    """Keeps the claim's hooks on for a block."""
    _wait_for_imports()
    try:
        try:
            _blocks[claim] = None
            _apply_claims()
            yield
        finally:
            try:
                _release(claim)
            except Exception as error:
                _release(claim)
                _faults.report(claim.hooks, "the end of a block", error)
    except BaseException:  # It may be an interrupt that cut the release short.
        _release(claim)
        raise


def _release(claim: Claim) -> None:
    _blocks.pop(claim, None)
    _apply_claims()


def _apply_claims(just_imported: str | None = None) -> None:
    with _lock:
        try:
            _follow([_installed, *_blocks], just_imported)
        except BaseException:
            # An import that is interrupted here fails, and its module will be made anew.
            for loaded in _loaded.values():
                loaded.forget(just_imported)
            _follow([_installed, *_blocks], None)
            raise
        for message in [each for each in _warnings() if each not in _warned]:
            _warned.add(message)
            warnings.warn(message, RuntimeWarning, stacklevel=3)


def _warnings() -> Iterator[str]:
    for hook, loaded in _loaded.items():
        if loaded.why_unavailable:
            yield f"fastframes: the {hook} hook stays off: {loaded.why_unavailable}"
        yield from (f"fastframes: the {hook} hook is without {part}" for part in loaded.missing)


def _follow(claims: list[Claim], just_imported: str | None) -> None:
    """Brings torch and our settings into line with the claims, from whatever state they are in."""
    wanted = {hook for claim in claims for hook in claim.hooks}
    for hook in _loaded.keys() - wanted:
        del _loaded[hook]
    for hook in filter(wanted.__contains__, HOOKS):
        if hook not in _loaded:
            _loaded[hook] = LoadedHook(HOOKS[hook])
        _loaded[hook].find_targets(just_imported)

    filters = [claim.frame_filter for claim in claims if claim.frame_filter]
    _settings.frame_filter = checked_filter(filters[-1] if filters else None)
    _settings.active_hooks = frozenset(hook for hook in wanted if not _loaded[hook].why_unavailable)
    for each in HOOKS.values():
        if each.on_change:
            each.on_change()
    patching.apply_only(_layers_by_target())
    _watcher.wait_for(module for each in _loaded.values() for module in each.awaited_modules())


def _layers_by_target() -> dict[str, patching.Layers]:
    layers: dict[str, patching.Layers] = {}
    for hook in filter(_loaded.__contains__, HOOKS):  # In one order, however they came on.
        for patch, targets in _loaded[hook].patches().items():
            for target in targets:
                on_target = layers.setdefault(target, {})
                on_target[patch] = (*on_target.get(patch, ()), hook)
    return layers


def _wait_for_imports() -> None:
    """Lets other threads finish importing our targets, which our import watcher would miss."""
    for module in {patch.target.module for hook in HOOKS.values() for patch in hook.patches}:
        if sys.modules.get(module) is not None and not _on_import.is_imported(module):
            importlib.import_module(module)


def _patch_imported(module: ModuleType) -> None:
    try:
        _apply_claims(just_imported=module.__name__)
    except Exception as error:
        _faults.report(tuple(_loaded), f"the import of {module.__name__}", error)


_watcher = _on_import.ImportWatcher(_patch_imported)
