"""The one way in which hooks change torch: frameless wrappers around its functions."""

import functools
import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from .._faults import Callback, shielded
from .._internals.assumptions import MissingInTorchError


@dataclass(frozen=True)
class Patch:
    """Callbacks for `target`, which reads "module:function" or "module:Class.method".

    "module:imported.function" wraps another module's function for this module's calls alone.
    With `each`, `target` is a module, and `each(module)` names the functions in it.

    - `instead(*args)` returns the call's result, or NotImplemented to let the call go on.
    - `before(*args)` returns a state, or None to hear no more of this call.
    - `after(result, *args)` returns None, or another result.
    - `failed(error, *args)` sees the exception, which then goes on.

    With a `before`, the last two get its state in place of `*args`. In each callback, the calling
    frame is the target's caller. An exception from a callback becomes a warning.
    """

    target: str
    instead: Callback | None = None
    before: Callback | None = None
    after: Callback | None = None
    failed: Callback | None = None
    each: Callable[[ModuleType], list[str]] | None = None

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

    @property
    def callbacks(self) -> dict[str, Callback | None]:
        return {name: getattr(self, name) for name in ("instead", "before", "after", "failed")}

    def targets(self) -> list[str]:
        if self.each is None:
            return [self.target]
        return [f"{self.module}:{path}" for path in self.each(importlib.import_module(self.module))]


def locate(target: str) -> tuple[Any, str]:
    """The module or class that holds a target, and the attribute's name."""
    module, _, path = target.partition(":")
    *parents, name = path.split(".")
    try:
        owner = functools.reduce(getattr, parents, importlib.import_module(module))
    except (ImportError, AttributeError):
        owner = None
    attribute = getattr(owner, "__dict__", {}).get(name)
    if not callable(attribute):
        raise MissingInTorchError(f"{module}.{path} is missing")
    return owner, name


class _Site:
    """One attribute, wrapped once for each patch."""

    def __init__(self, target: str, patches: dict[Patch, tuple[str, ...]]) -> None:
        self.patches = patches
        owner, name = locate(target)
        original = vars(owner)[name]
        is_static = isinstance(original, staticmethod)
        function = original.__func__ if is_static else original
        self._wrappers = []
        for patch, hooks in patches.items():
            function = shielded(function, hooks, target, **patch.callbacks)
            self._wrappers.append(function)
        replacement: object = staticmethod(function) if is_static else function

        module, _, path = target.partition(":")
        if isinstance(owner, ModuleType) and "." in path:
            # A module that torch's module has imported: change it for that importer alone.
            replacement = ModuleType(owner.__name__)
            vars(replacement).update(vars(owner), **{name: function})
            owner, name, original = sys.modules[module], path.partition(".")[0], owner
        self._owner, self._name, self._original, self._replacement = (
            owner,
            name,
            original,
            replacement,
        )
        setattr(owner, name, replacement)

    def restore(self) -> None:
        for wrapper in self._wrappers:
            wrapper.retire()
        # If someone has wrapped ours since, theirs stays, and ours only passes calls on.
        if vars(self._owner).get(self._name) is self._replacement:
            setattr(self._owner, self._name, self._original)


_sites: dict[str, _Site] = {}


def apply_only(patches: dict[Patch, tuple[str, ...]]) -> None:
    """Make these the patches in force. Each comes with the hooks that list it."""
    wanted: dict[str, dict[Patch, tuple[str, ...]]] = {}
    for patch, hooks in patches.items():
        for target in patch.targets():
            wanted.setdefault(target, {})[patch] = hooks
    for target in [target for target, site in _sites.items() if site.patches != wanted.get(target)]:
        _sites.pop(target).restore()
    for target in wanted.keys() - _sites.keys():
        _sites[target] = _Site(target, wanted[target])
