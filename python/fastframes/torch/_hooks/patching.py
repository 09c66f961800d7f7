"""The one way in which hooks change torch: frameless wrappers around its functions."""

import sys
from types import (
    BuiltinFunctionType,
    GetSetDescriptorType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from ..._core import Wrapper, redirect
from ..._source import namespace_of
from .._faults import shielded
from .._internals import dynamo
from .._internals.target import MissingInTorchError, Target
from .._reading import definition
from .declarations import Patch

# The patches on one target, innermost first, each with the hooks that list it.
Layers = dict[Patch, tuple[str, ...]]


_NATIVE_METHODS = (
    MethodDescriptorType,
    WrapperDescriptorType,
    BuiltinFunctionType,
    GetSetDescriptorType,
)


class _ReadThrough:
    """Stands in for a native attribute, and reads it through a wrapper.

    The class itself still shows the original, by which `__torch_function__` knows the attribute.
    """

    def __init__(self, original: GetSetDescriptorType, read: Wrapper) -> None:
        self._original, self._read = original, read

    def __get__(self, instance: object, owner: type | None = None) -> object:
        return self._original if instance is None else self._read(instance)

    def __set__(self, instance: object, value: object) -> None:
        self._original.__set__(instance, value)

    def __delete__(self, instance: object) -> None:
        self._original.__delete__(instance)


def _defined_in(owner: object, name: str) -> Any:
    """An attribute as it is stored. For a class, a method of an extension's base type counts."""
    inherited = definition(owner, name)[1] if isinstance(owner, type) else None
    native = inherited if isinstance(inherited, _NATIVE_METHODS) else None
    return getattr(owner, "__dict__", {}).get(name, native)


def _locate(target: str) -> tuple[Any, str]:
    """The module or class that holds a target, and the attribute's name."""
    module, _, path = target.partition(":")
    *parents, name = path.split(".")
    owner: Any = sys.modules.get(module)
    for parent in parents:
        owner = getattr(owner, parent, None)
    if not (callable(found := _defined_in(owner, name)) or type(found) is GetSetDescriptorType):
        raise MissingInTorchError(f"{module}.{path} is missing")
    return owner, name


def names_of(target: Target) -> list[str]:
    """The names under which an imported module has a target. Raises MissingInTorchError."""
    names, errors = [], []
    for name in (f"{target.module}:{path}" for path in target.paths):
        try:
            _locate(name)
            names.append(name)
        except MissingInTorchError as error:
            errors.append(error)
    if not names and not target.optional:
        raise errors[0]
    return names


class _PatchedAttribute:
    """One patched attribute of torch.

    The same wrapper stands there whichever patches are on, and a change only redirects it. So no
    thread meets a gap, and whoever keeps a reference gets the patches that are in force.
    """

    def __init__(self, target: str) -> None:
        self._target = target
        self.layers: Layers | None = {}  # None during a change, which may be interrupted.
        self._module = sys.modules[target.partition(":")[0]]
        self._owner, self._name = _locate(target)
        self._original = _defined_in(self._owner, self._name)
        self._is_inherited = self._name not in vars(self._owner)
        is_static = isinstance(self._original, staticmethod) or self._name == "__new__"
        self._function = getattr(self._owner, self._name) if is_static else self._original
        if is_attribute := type(self._original) is GetSetDescriptorType:
            self._function = self._original.__get__
        if is_pybind_method := type(self._original).__name__ == "instancemethod":
            self._function = self._original.__func__
        self._wrapper = Wrapper(self._function, print)  # With no callbacks, it has no faults.
        self._replacement: object = staticmethod(self._wrapper) if is_static else self._wrapper
        if is_pybind_method:  # Dynamo knows a native method by this type.
            self._replacement = type(self._original)(self._wrapper)
        if is_attribute:
            self._replacement = _ReadThrough(self._original, self._wrapper)
            for method in (_ReadThrough.__get__, _ReadThrough.__set__):
                dynamo.hide(method.__code__)

        module, _, path = target.partition(":")
        self.is_importable = "." not in path
        if isinstance(self._owner, ModuleType) and not self.is_importable:
            # A module that torch's module has imported: change it for that importer alone.
            imported = self._owner
            self._replacement = ModuleType(imported.__name__)
            vars(self._replacement).update(vars(imported), **{self._name: self._wrapper})
            self._owner, self._name = sys.modules[module], path.partition(".")[0]
            self._original = imported

    def is_current(self) -> bool:
        """Whether nobody has replaced the attribute, or has imported its module anew."""
        present = _defined_in(self._owner, self._name)
        is_ours = present is self._original or present is self._replacement
        return is_ours and sys.modules.get(self._target.partition(":")[0]) is self._module

    def set_layers(self, layers: Layers) -> tuple[object, object]:
        """Puts these patches in force. Returns the target's old and new value, for importers."""
        self.layers, function = None, self._function
        for patch, hooks in sorted(layers.items(), key=lambda layer: layer[0].outermost):
            function = shielded(function, hooks, self._target, **patch.callbacks)
        redirect(self._wrapper, function)
        old, new = self._original, self._replacement
        if not layers:
            old, new = new, old
        # If someone has wrapped ours since, theirs stays.
        if _defined_in(self._owner, self._name) is old:
            if self._is_inherited and not layers:
                delattr(self._owner, self._name)
            else:
                setattr(self._owner, self._name, new)
        return old, new


_patched: dict[str, _PatchedAttribute] = {}


def apply_only(wanted: dict[str, Layers]) -> None:
    """Make these the patches in force, by target. The next call completes an interrupted one."""
    swaps, changed = {}, []
    for target in {**_patched, **wanted}:
        attribute, layers = _patched.get(target), wanted.get(target, {})
        if (
            attribute
            and attribute.layers is not None
            and [*attribute.layers.items()] == [*layers.items()]
        ):
            continue
        if attribute is None or (layers and not attribute.layers and not attribute.is_current()):
            attribute = _patched[target] = _PatchedAttribute(target)
        switches = not (attribute.layers and layers)
        old, new = attribute.set_layers(layers)
        changed.append((attribute, layers))
        if switches and attribute.is_importable:
            swaps[id(old)] = new
    if swaps:
        _swap_in_importers(swaps)
    for attribute, layers in changed:
        attribute.layers = layers


def _swap_in_importers(new_by_old_id: dict[int, object]) -> None:
    """Updates the copies that `from module import target` has made, under whatever name."""
    old_ids = set(new_by_old_id)
    for module in list(sys.modules.values()):
        namespace = namespace_of(module)
        if not old_ids.isdisjoint(map(id, list(namespace.values()))):
            found = [(name, id(value)) for name, value in list(namespace.items())]
            namespace.update((name, new_by_old_id[key]) for name, key in found if key in old_ids)
