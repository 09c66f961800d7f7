"""Searches the program's objects for the ways to blocks of memory, and runs none of its code."""

import gc
import inspect
import itertools
import sys
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch

from ..._filter import UP_TO_INSTALLED, FrameFilter
from ..._source import namespace_of
from .._reading import from_slot, is_tensor, locals_of, name_of_type, namespace_of_type
from .._stacks.source_map import running_frames

_MOST_OBJECTS = 500_000
_MOST_ITEMS = 2000  # Of one container, from its end, where a leak adds them.
_PLAIN = frozenset(map(id, (str, bytes, int, float, bool, complex, type(None), range)))
_TENSOR: Any = torch._C.TensorBase


class Reference(NamedTuple):
    """One step from an object to another, as it is written in Python."""

    text: str
    for_any: str = ""  # What stands for any item of the same container.
    among: int = 0  # How many items that container has.
    name: str = ""  # The variable, or the attribute with its dot, as a line would spell it.
    # For a variable: its file, and its function if it is local.
    frame: tuple[str, str] | None = None

    def as_any_item(self) -> "Reference":
        return self._replace(text=self.for_any)


_Scope = tuple[str, str, dict[str, Any]]  # A file, a function if it is one's, and the variables.
_Way = tuple[Reference, "_Way | None"]  # From its end.


def ways_to(
    addresses: Collection[int], frame_filter: FrameFilter, seconds: float
) -> Iterator[tuple[int, list[Reference]]]:
    """Yields each address that is found, with the shortest way there from the likeliest scopes."""
    missing, deadline = set(addresses), time.perf_counter() + seconds
    seen: dict[int, object] = {}  # It keeps each object alive, so that no id is used again.
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        for scopes in _scopes(frame_filter):
            queue = deque(_variables_in(scopes))
            while queue and missing:
                if len(seen) >= _MOST_OBJECTS or time.perf_counter() > deadline:
                    return
                value, way = queue.popleft()
                if id(value) in seen or id(type(value)) in _PLAIN:
                    continue
                seen[id(value)] = value
                for address in missing.intersection(_addresses_in(value, seen)):
                    missing.remove(address)
                    yield address, _unwound(way)
                queue.extend((each, (to, way)) for to, each in _references_of(value, frame_filter))
            if not missing:
                return


def _unwound(way: _Way | None) -> list[Reference]:
    references = []
    while way is not None:
        reference, way = way
        references.append(reference)
    return references[::-1]


def _scopes(frame_filter: FrameFilter) -> Iterator[list[_Scope]]:
    """Yields the user's running code, then their other modules, then the libraries that run."""
    frames = [each for each in running_frames() if frame_filter._verdicts[each.f_code.co_filename]]

    def running(is_library: bool) -> list[_Scope]:
        codes = [(x, x.f_code) for x in reversed(frames)]
        own = [(x, c) for x, c in codes if bool(UP_TO_INSTALLED.match(c.co_filename)) == is_library]
        functions = (pair for pair in own if pair[1].co_flags & inspect.CO_OPTIMIZED)
        return [
            *((code.co_filename, "", frame.f_globals) for frame, code in own),
            *((code.co_filename, code.co_name, locals_of(frame)) for frame, code in functions),
        ]

    def own_modules(values: Iterable[object]) -> list[_Scope]:
        namespaces = map(namespace_of, values)
        return [(each["__file__"], "", each) for each in namespaces if _is_own(each, frame_filter)]

    # The modules that this code names go with it, or a large object might use up the search.
    users = running(is_library=False)
    yield users + own_modules(each for _, _, names in users for each in list(names.values()))
    yield own_modules(list(sys.modules.values()))
    yield running(is_library=True)


def _variables_in(scopes: list[_Scope]) -> Iterator[tuple[object, _Way]]:
    for filename, function, names in scopes:
        for name, value in list(names.items()):
            if type(name) is str and name.isidentifier() and not name.startswith("__"):
                yield value, (Reference(name, name=name, frame=(filename, function)), None)


def _is_own(namespace: dict[str, Any], frame_filter: FrameFilter) -> bool:
    filename = namespace.get("__file__")
    is_own = type(filename) is str and not UP_TO_INSTALLED.match(filename)
    return is_own and bool(frame_filter._verdicts[str(filename)])


def _addresses_in(value: Any, seen: dict[int, object]) -> Iterator[int]:
    """The blocks that a tensor or an array has itself, or that a graph has saved."""
    numpy = sys.modules.get("numpy")
    if is_tensor(value):
        if torch._C._has_storage(value) and not _TENSOR._python_dispatch.__get__(value):
            yield _TENSOR.untyped_storage(value).data_ptr()
    elif numpy and issubclass(type(value), numpy.ndarray):
        yield numpy.ndarray.__array_interface__.__get__(value)["data"][0]
    elif _is_autograd_node(value):
        nodes = [value]
        for node in itertools.islice(nodes, _MOST_OBJECTS):  # It grows as we go.
            for tensor in _saved_by(node):
                yield from _addresses_in(tensor, seen)
            earlier = {id(n): n for n, _ in node.next_functions if n and id(n) not in seen}
            seen |= earlier
            nodes += earlier.values()


def _is_autograd_node(value: object) -> bool:
    kind = type(value)
    is_native = vars(torch._C._functions).get(name_of_type(kind)) is kind
    return is_native or issubclass(kind, torch._C._FunctionBase)


def _saved_by(node: Any) -> Iterator[object]:
    """Reads what a node has saved as it is stored. Unpacking it would run the user's hooks."""
    if issubclass(type(node), torch._C._FunctionBase):
        names = ["_raw_saved_tensors"]
    else:
        names = [name for name in namespace_of_type(type(node)) if name.startswith("_raw_saved_")]
    for name in names:
        try:
            saved = from_slot(node, name)
        except RuntimeError:  # A backward pass has freed them.
            continue
        for each in saved if type(saved) is tuple else (saved,):
            if is_tensor(data := getattr(each, "data", None)):
                yield data


def _references_of(value: Any, frame_filter: FrameFilter) -> Iterator[tuple[Reference, object]]:
    kind = type(value)
    if issubclass(kind, ModuleType) or _is_autograd_node(value):
        return
    if issubclass(kind, type | FunctionType):
        yield from _references_of_code(value, frame_filter)
        return
    yield from _attributes_of(value)
    if is_tensor(value):
        yield Reference(".grad_fn"), _TENSOR.grad_fn.__get__(value)
        if _TENSOR.is_leaf.__get__(value):
            yield Reference(".grad"), _TENSOR.grad.__get__(value)
    elif issubclass(kind, dict):
        for key, item in itertools.islice(reversed(list(dict.items(value))), _MOST_ITEMS):
            is_shown = type(key) is int or (type(key) is str and key.isidentifier())
            yield (
                Reference(f"[{key!r}]" if is_shown else "[...]", "[...]", dict.__len__(value)),
                item,
            )
            yield Reference("<a key>"), key
    elif base := next((each for each in (list, tuple, deque) if issubclass(kind, each)), None):
        items = list(enumerate(base.__iter__(value)))[-_MOST_ITEMS:]
        yield from (
            (Reference(f"[{index}]", "[-1]", items[-1][0] + 1), item) for index, item in items
        )
    elif kind is MethodType:
        yield Reference(".__self__"), value.__self__
    elif not issubclass(kind, torch.nn.Module):  # Such as a set, a cell, a generator or an array.
        inside = Reference(f"<in a {name_of_type(kind)}>")
        numpy = sys.modules.get("numpy")
        if numpy and issubclass(kind, numpy.ndarray):
            yield Reference(""), numpy.ndarray.base.__get__(value)
        others = gc.get_referents(value)[-_MOST_ITEMS:]
        yield from (
            (inside, each) for each in others if each is not kind and not _is_namespace(each, value)
        )


def _is_namespace(referent: object, owner: object) -> bool:
    return type(referent) is dict and (
        referent is from_slot(owner, "__dict__") or "__name__" in referent
    )


def _attributes_of(value: object) -> Iterator[tuple[Reference, object]]:
    namespace = from_slot(value, "__dict__")
    for name, each in list(namespace.items()) if type(namespace) is dict else ():
        if issubclass(type(value), torch.nn.Module) and name in (
            "_modules",
            "_parameters",
            "_buffers",
        ):
            members = dict.items(each) if issubclass(type(each), dict) else ()
            yield from ((_attribute(key), member) for key, member in list(members))
        elif type(name) is str:
            yield _attribute(name), each
    for name, slot in namespace_of_type(type(value)).items():
        if type(slot) is MemberDescriptorType and "__slots__" in namespace_of_type(type(value)):
            yield _attribute(name), from_slot(value, name)


def _attribute(name: str) -> Reference:
    return Reference(f"[{name}]") if name.isdecimal() else Reference(f".{name}", name=f".{name}")


def _references_of_code(
    value: Any, frame_filter: FrameFilter
) -> Iterator[tuple[Reference, object]]:
    """What a class or a function of the user's keeps. A framework's would lead everywhere."""
    if issubclass(type(value), type):
        namespace = namespace_of_type(value)
        module = sys.modules.get(name) if type(name := namespace.get("__module__")) is str else None
        if _is_own(namespace_of(module), frame_filter):
            yield from ((_attribute(name), each) for name, each in list(namespace.items()))
    elif frame_filter._verdicts[value.__code__.co_filename]:
        yield Reference(".__defaults__"), value.__defaults__
        cells: tuple[CellType, ...] = value.__closure__ or ()
        for name, cell in zip(value.__code__.co_freevars, cells, strict=True):
            where = value.__code__.co_filename, ""
            reference = Reference(f"<its variable {name}>", name=name, frame=where)
            yield from ((reference, each) for each in gc.get_referents(cell))
        yield from _attributes_of(value)
