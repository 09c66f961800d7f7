"""Looks at the user's objects without running their code: no property, `__len__` or `__eq__`.

Even `isinstance` would ask an object for its `__class__`, so all of this goes by `type(value)`.
"""

import collections
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from types import (
    BuiltinFunctionType,
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
)
from typing import Any, Final

import torch

from .._core import variables_of

UNKNOWN: Final = object()
CONTAINERS = (list, tuple, dict, set, frozenset, str, bytes, collections.deque)
_MAX_PARTS = 1000
_TUPLE_FIELD = type(vars(collections.namedtuple("Any", "field"))["field"])

# From `type` itself, since a metaclass may override any attribute of its classes.
_mro_of: Callable[[type], tuple[type, ...]] = vars(type)["__mro__"].__get__
namespace_of_type: Callable[[type], Mapping[str, object]] = vars(type)["__dict__"].__get__
name_of_type: Callable[[type], str] = vars(type)["__name__"].__get__
qualname_of_type: Callable[[type], str] = vars(type)["__qualname__"].__get__


def is_exactly(value: object, *types: type) -> bool:
    return id(type(value)) in map(id, types)


def is_tensor(value: object) -> bool:
    return issubclass(type(value), torch.Tensor)


def definition(cls: type, name: str) -> tuple[type | None, object]:
    """The first of a class and its bases to define `name`, and what it has under that name."""
    for base in _mro_of(cls):
        if name in (namespace := namespace_of_type(base)):
            return base, namespace[name]
    return None, UNKNOWN


def definitions(cls: type, name: str) -> list[Any]:
    """What a class and each of its bases have under `name`, in the order of lookup."""
    return [names[name] for base in _mro_of(cls) if name in (names := namespace_of_type(base))]


def subclasses_of(cls: type) -> Iterator[type]:
    subclass: type
    for subclass in type.__subclasses__(cls):
        yield subclass
        yield from subclasses_of(subclass)


def wrapping_chain(function: object) -> Iterator[FunctionType]:
    """Yields a plain function, and then each that `functools.wraps` says is inside it."""
    if type(function) is FunctionType:
        yield function
        yield from wrapping_chain(vars(function).get("__wrapped__"))


def inherits(value: object, method: str, *types: type) -> Any:
    """The one of `types` from which the value's class has its `method`, or None."""
    owner, _ = definition(type(value), method)
    return owner if id(owner) in map(id, types) else None


def length_of(value: object) -> object:
    container = inherits(value, "__len__", *CONTAINERS)
    return container.__len__(value) if container else UNKNOWN


def from_slot(owner: object, name: str) -> object:
    """Reads a field that the interpreter itself keeps for an object, such as its `__dict__`."""
    descriptor: Any = definition(type(owner), name)[1]
    if not is_exactly(descriptor, MemberDescriptorType, GetSetDescriptorType, _TUPLE_FIELD):
        return UNKNOWN
    try:
        return descriptor.__get__(owner)
    except (AttributeError, ValueError):  # An empty slot or cell.
        return UNKNOWN


def name_of(value: Any) -> str:
    """A function's or a class's own name, and for any other object that of its type."""
    if is_exactly(value, FunctionType, BuiltinFunctionType):
        return str(value.__name__)
    if issubclass(type(value), type):
        return name_of_type(value)
    name = stored_attribute(value, "__name__") or from_slot(value, "__name__")
    return name if type(name) is str else name_of_type(type(value))


def message_of(error: BaseException) -> str:
    """An error's message. If `str` could run the user's code, just its plain arguments."""
    owner, _ = definition(type(error), "__str__")
    package = str(namespace_of_type(owner or object).get("__module__", "builtins")).split(".")[0]
    arguments: tuple[object, ...] = vars(BaseException)["args"].__get__(error)
    plain = [each for each in arguments if type(each) is str or is_plain(each)]
    if package == "torch" or (package == "builtins" and len(plain) == len(arguments)):
        return str(error)
    return ", ".join(map(str, plain))


def stored_attribute(owner: object, name: str) -> Any:
    """Reads an attribute from the object's own `__dict__`. None if it is not there."""
    attributes = from_slot(owner, "__dict__")
    return attributes.get(name) if type(attributes) is dict else None


def is_plain(value: object) -> bool:
    """Whether a value is small, and `repr` and `==` run no code of the user's on it."""
    parts: list[Any] = [value]
    for part in parts:  # It grows as we go.
        if is_exactly(part, int, str):
            if (part.bit_length() if isinstance(part, int) else len(part)) > _MAX_PARTS:
                return False
        elif is_exactly(part, tuple, list, set, frozenset, torch.Size):
            if len(parts) + len(part) > _MAX_PARTS:
                return False
            parts += part
        elif not is_exactly(part, type(None), bool, float, torch.dtype, torch.device):
            return False
    return True


def locals_of(frame: FrameType) -> dict[str, Any]:
    """A running frame's variables, read so that the program cannot notice."""
    if sys.version_info >= (3, 13) or not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return dict(frame.f_locals)
    return variables_of(frame)
