"""A dispatch key that torch leaves unused.

A thread's operators reach our kernels while it has the key. Autograd hands the key on to its own
threads, with an object that is stashed beside it. Unless we have claimed the key, none of this
does anything.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch

from ..._locks import fork_safe_lock

_native: Any = torch._C
_IS_NEW_ENOUGH = torch.__version__ >= "2.13.dev0"
# `Fake` lies below autograd, modes and subclasses, but torch 2.16 has a use of its own for it.
IS_BELOW_AUTOGRAD = _IS_NEW_ENOUGH and not _native._dispatch_has_backend_fallback("Fake")
_KEY = "Fake" if IS_BELOW_AUTOGRAD else "DeferredInit"
_PARSED = _native._parse_dispatch_key(_KEY)  # Torch takes the name too, but slowly.
_STASH = "fastframes.watcher"
_lock = fork_safe_lock()
# By namespace. They are never freed, since torch's threads may carry the key past any block.
_libraries: dict[str, Any] = {}
_known_operators: set[str] = set()


def claim() -> bool:
    """Takes the key if it can serve us, and returns whether we have it.

    Before torch 2.13, a stashed object could not be removed, and its references were miscounted.
    """
    with _lock:
        if _IS_NEW_ENOUGH and not _native._dispatch_has_backend_fallback(_KEY):
            # A fallback in Python would spare us the kernels, but fails under `no_dispatch`.
            _library("_").fallback(_KEY, torch.library.fallthrough_kernel, False)
        return bool(_libraries)


def register(kernel: Callable[..., Any], packet: Any = None) -> None:
    """Gives the kernel to each operator that is new, or to the overloads in one packet.

    Before the operator's arguments it gets a function that finds the operator in `torch.ops`,
    whether that is one of ATen's, and above autograd the call's dispatch keys. Until an operator
    has a kernel, the key passes it by.
    """
    with _lock:
        if not _libraries:
            return
        for full_name in set(_names_in(packet)) - _known_operators:
            qualified, _, overload = full_name.partition(".")
            try:
                schema = _native._dispatch_find_schema_or_throw(qualified, overload).schema()
            except RuntimeError:  # It is not defined yet, or is one of TorchScript's.
                continue
            if _touches_values(str(schema)) and (IS_BELOW_AUTOGRAD or _may_stay_whole(full_name)):
                namespace, _, name = qualified.partition("::")
                find = operator.attrgetter(f"{namespace}.{name}.{overload or 'default'}")
                own = functools.partial(kernel, find, namespace == "aten")
                _library(namespace).impl(full_name, _KEY, own, not IS_BELOW_AUTOGRAD)
            _known_operators.add(full_name)


def _names_in(packet: Any) -> Iterable[str]:
    if packet is None:
        return list(_native._dispatch_get_all_op_names())
    return (f"{packet._qualified_op_name}.{each}".rstrip(".") for each in packet._overload_names)


def _touches_values(schema: str) -> bool:
    """Whether an operator takes or returns a tensor, and does more than view one."""
    is_view = "!" not in schema and "Tensor(" in schema.rpartition("->")[2]
    return "Tensor" in schema and (not is_view or "lift_fresh" in schema)


def _may_stay_whole(name: str) -> bool:
    return not is_composite(name) or has_kernel(name, "NestedTensorCPU", "AutogradNestedTensor")


def is_composite(name: str) -> bool:
    """Whether autograd sees, for dense tensors, only the operators that this one calls."""
    is_own = has_kernel(name, "CPU", "CUDA", "CompositeExplicitAutograd")
    return not is_own and has_kernel(name, "CompositeImplicitAutograd")


def has_kernel(name: str, *keys: str) -> bool:
    return any(_native._dispatch_has_kernel_for_dispatch_key(name, key) for key in keys)


def _library(namespace: str) -> Any:
    if namespace not in _libraries:
        _libraries[namespace] = _native._dispatch_library("IMPL", namespace, "")
    return _libraries[namespace]


def is_included() -> bool:
    return bool(_libraries) and _native._dispatch_tls_is_dispatch_key_included(_PARSED)


def is_active() -> bool:
    return is_included() and not _native._dispatch_tls_is_dispatch_key_excluded(_PARSED)


def set_included(is_on: bool) -> None:
    if _libraries:
        _native._dispatch_tls_set_dispatch_key_included(_PARSED, is_on)


def force_on() -> None:
    """Turns the key on in a mode's handler, where torch excludes the keys above the mode."""
    if _libraries:
        set_included(True)
        _native._dispatch_tls_set_dispatch_key_excluded(_PARSED, False)


def excluded() -> Any:
    """Returns a guard that turns the key off from `__enter__` until `__exit__` or its deletion."""
    return _native._ExcludeDispatchKeyGuard(_as_set(bool(_libraries)))


def removed_from(keys: Any) -> Any:
    return keys - _as_set(bool(_libraries))


@functools.cache
def _as_set(is_claimed: bool) -> Any:
    return _native.DispatchKeySet(_KEY if is_claimed else _native.DispatchKey.Undefined)


def stash(value: object) -> None:
    """Puts a value beside the key. None removes it: torch would drop it after a thread's end."""
    if _libraries and value is None:
        _native._remove_obj_from_tls(_STASH)
    elif _libraries:
        _native._stash_obj_in_tls(_STASH, value)


def stashed() -> Any:
    return _native._get_obj_in_tls(_STASH) if _native._is_key_in_tls(_STASH) else None
