"""Shows a watcher each operator that a thread runs, without changing what the operator computes.

A dispatch mode would change it: some fifty of torch's operators and derivatives take another
formula, or drop a check, whenever a mode is active. So operators arrive through the spare key. A
mode stands in for it inside a compiled function, whose guards would see it, and in older releases.
"""

import contextlib
import functools
import operator
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any, Protocol, cast

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._python_dispatch import TorchDispatchMode

from ..._internals.target import Target
from . import spare_key

MODES = (Target("torch.utils._python_dispatch:TorchDispatchMode.ignore_compile_internals"),)
DISABLE_MODES = Target("torch.utils._python_dispatch:_disable_current_modes")
COMPILED_CALL = Target(
    "torch._dynamo.eval_frame:_TorchDynamoContext.__call__",
    "def compile_wrapper(",
    "_maybe_set_eval_frame(prior)",
)

_native: Any = torch._C
_Key = _native.DispatchKey
# Torch turns these off under a mode, though its kernels rely on them for the views that they make.
_LAZY_VIEWS = ("Conjugate", "Negative", "ZeroTensor")
# Below a key above autograd: what wraps tensors, and autocast, which calls the operator anew.
_WRAPPING = ("Python", "Functionalize", "Batched", "FuncTorchBatched", "FuncTorchGradWrapper")
_CASTING = tuple(name for name in _Key.__members__ if name.startswith("Autocast"))
_NO_GUARD = contextlib.nullcontext()
_modes_by_thread: dict[int, object] = {}
fault_listeners: list[Callable[[Exception], None]] = []


class OperatorRunner(Protocol):
    def run_operator(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Calls `function(*args, **kwargs)`, which is not watched, and returns its result."""


def start_watching(watcher: OperatorRunner, *, by_key: bool) -> None:
    """Shows the watcher this thread's operators, and those of the backward passes it starts.

    `by_key` uses the spare key instead of a dispatch mode, and needs the `compatibility` patches.
    """
    if by_key := by_key and spare_key.claim():
        spare_key.register(_KERNEL)
        spare_key.stash(watcher)
    # Dynamo is on if this is inside a compiled function.
    has_key = by_key and not _native._dynamo.eval_frame.get_eval_frame_callback()
    _set_key_and_mode(None if has_key else _Mode(watcher), has_key=has_key)


def restorer() -> Callable[[], None]:
    """Returns a function that restores this thread's present watching. It may be called twice."""
    watcher, has_key = spare_key.stashed(), spare_key.is_included()
    mode = next(filter(_is_ours, _modes()), None)

    def restore() -> None:
        _set_key_and_mode(mode, has_key=has_key)
        spare_key.stash(watcher)

    return restore


def paused() -> contextlib.AbstractContextManager[None]:
    """Returns a context in which the spare key leads to no watcher.

    It leaves the dispatch keys alone, since torch may later restore them as they were inside it.
    """
    return _stashing(None) if spare_key.is_active() else contextlib.nullcontext()


def active_watcher(*, is_hidden: bool = False) -> OperatorRunner | None:
    """Returns the watcher that an operator would reach now.

    With `is_hidden`, returns the one that torch hides operators from, as `torch.tensor` does.
    """
    if _is_excluded(_Key.Python) != is_hidden or is_tracing():
        return None
    if spare_key.is_included() if is_hidden else spare_key.is_active():
        return cast(OperatorRunner | None, spare_key.stashed())
    return next((mode.watcher for mode in _modes() if _is_ours(mode)), None)


def watcher_above_autograd() -> OperatorRunner | None:
    """Returns the watcher of a key up there, which is off while autograd handles its operator."""
    is_above = not spare_key.IS_BELOW_AUTOGRAD and spare_key.is_included()
    return _watcher_by_key() if is_above else None


def has_other_mode() -> bool:
    return is_tracing() or not all(map(_is_ours, _modes()))


def is_tracing() -> bool:
    """Whether tensors are fake and have no values, or a trace would show our reading them.

    `jit.trace` records the reads. `make_fx` uses the Python dispatcher to trace above autograd,
    which adds gradients in place only while Python has not seen their storage.
    """
    is_fake = _native._get_dispatch_mode(_native._TorchDispatchModeKey.FAKE) is not None
    return is_fake or _native._is_tracing() or _is_included(_Key.PythonDispatcher)


def without_modes() -> Any:
    """Returns a guard like `spare_key.excluded` that turns off dispatch modes and subclasses."""
    return _native._DisableTorchDispatch()


def watch_new_operator(packet: Any) -> None:
    """Registers our kernel for an operator that Python has just looked up for the first time."""
    spare_key.register(_KERNEL, packet)


def follow_dynamo(caller: FrameType) -> None:
    """Lets the mode stand in for the key while a compiled function runs.

    `caller` has just switched Dynamo on or off. The wrapper of a compiled function does so several
    times, and restores the keys in between, so only its first and its last time will do.
    """
    if caller.f_code.co_name != "compile_wrapper":
        return
    if spare_key.is_active():
        _set_key_and_mode(_Mode(spare_key.stashed(), id(caller)), has_key=False)
    elif caller.f_lineno == _last_line_of(caller.f_code) and any(
        _is_ours(mode) and mode.for_frame == id(caller) for mode in _modes()
    ):
        _set_key_and_mode(None, has_key=True)


@functools.cache
def _last_line_of(code: CodeType) -> int:
    return max(line or 0 for _, _, line in code.co_lines())


class _Mode(TorchDispatchMode):
    """A dispatch mode under which Dynamo compiles as usual, and which lets subclasses go first."""

    supports_higher_order_operators = True

    def __init__(self, watcher: OperatorRunner | None, for_frame: int = 0) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.watcher, self.for_frame = watcher, for_frame

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Declines torch's wrapper, which would import Dynamo. We hide the code ourselves."""
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if not isinstance(func, torch._ops.OpOverload):
            if func.name() in ("cond", "while_loop", "while_loop_stack_output", "map_impl"):
                return func(*map(self._watching_body, args), **kwargs or {})
            if func.name().startswith("auto_functionalized"):
                with _native._PreserveDispatchKeyGuard():
                    spare_key.force_on()  # For the one operator in it.
                    return func(*args, **kwargs or {})
        elif any(map(_is_wrapper, types)):
            return NotImplemented
        with _native._PreserveDispatchKeyGuard():
            try:
                args = _with_tensors(func, args)
                if not types:
                    for key in (*_LAZY_VIEWS, *_autocast_keys_for(func, sys._getframe().f_back)):
                        _native._dispatch_tls_set_dispatch_key_excluded(key, False)
            except Exception as fault:
                _report(fault)
            return _run(self.watcher, func, args, kwargs or {})

    def _watching_body(self, argument: Any) -> Any:
        """Wraps a higher-order operator's body to turn the mode on, since it is off in there."""

        def watched(*args: Any, **kwargs: Any) -> Any:
            with _under(self):
                return argument(*args, **kwargs)

        return watched if callable(argument) else argument


def _autocast_keys_for(function: Any, caller: FrameType | None) -> list[str]:
    """The autocast keys that a custom operator's body would have had, but for our mode.

    One of ATen's may come from an operator that autocast has handled, so there they stay off.
    """
    if not isinstance(function, torch._ops.OpOverload) or function.namespace == "aten":
        return []
    with _native._RestorePythonTLSSnapshot():  # As they were when the program made the call.
        keys = [key for key in _CASTING if not _is_excluded(key)]
    while keys and caller:
        if caller.f_code.co_name == "__torch_dispatch__":  # Another handler has turned them off.
            return []
        caller = caller.f_back
    return [key for key in keys if not spare_key.has_kernel(function.name(), key)]


def _on_key(find: Callable[[object], Any], is_aten: bool, /, *args: Any, **kwargs: Any) -> Any:
    """The spare key's kernel for every operator, which hands the call to the watcher."""
    function, watcher, has_run = find(torch.ops), None, False
    try:
        args, watcher = _with_tensors(function, args), _watcher_by_key()
    except Exception as fault:
        _report(fault)
    # The call starts anew, but modes and subclasses have had their turn. Only in the body of a
    # custom operator, which is the user's code, must they stay on.
    try:
        with (
            spare_key.excluded(),
            without_modes() if is_aten and spare_key.IS_BELOW_AUTOGRAD else _NO_GUARD,
            _native.DisableTorchFunction() if is_aten else _NO_GUARD,
        ):
            result, has_run = _run(watcher, function, args, kwargs), True
    except Exception as error:
        if not has_run:
            raise
        _report(error)
    return result


def _above_autograd(
    find: Callable[[object], Any], is_aten: bool, keys: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """The kernel of a key up there, which passes on each call that has yet to take its last form.

    It uses the operator's native methods, since the others add a frame to the program's stack.
    """
    function, watcher = find(torch.ops), None
    is_wrapped = is_passed_on = False
    try:
        args, watcher = _with_tensors(function, args), _watcher_by_key()
        is_wrapped = _has_any(keys, _WRAPPING)
        is_split = _is_composite(function) and not keys.has(_Key.NestedTensor)
        is_passed_on = is_split or _has_any(keys, _CASTING)
    except Exception as fault:
        _report(fault)
    if is_wrapped:
        # Torch takes its formulas for wrappers already, so a mode below them changes nothing.
        with (
            spare_key.excluded(),
            _native.DisableTorchFunction() if is_aten else _NO_GUARD,
            _under(_Mode(watcher)) if watcher else _NO_GUARD,
        ):
            return function._op(*args, **kwargs)
    if is_passed_on:
        return function._handle.redispatch_boxed(spare_key.removed_from(keys), *args, **kwargs)
    return _on_key(find, is_aten, *args, **kwargs)


def _watcher_by_key() -> OperatorRunner | None:
    is_hidden = _is_excluded(_Key.Python) or is_tracing()
    return None if is_hidden else cast(OperatorRunner | None, spare_key.stashed())


@functools.cache
def _is_composite(function: Any) -> bool:
    return spare_key.is_composite(function.name())


def _has_any(keys: Any, names: tuple[str, ...]) -> bool:
    return bool((keys & _key_set(names)).raw_repr())


@functools.cache
def _key_set(names: tuple[str, ...]) -> Any:
    return functools.reduce(operator.or_, map(_native.DispatchKeySet, names))


def _report(fault: Exception) -> None:
    for listener in fault_listeners:
        listener(fault)


def _run(watcher: OperatorRunner | None, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    return watcher.run_operator(function, args, kwargs) if watcher else function(*args, **kwargs)


def _with_tensors(function: Any, args: Sequence[Any]) -> tuple[Any, ...]:
    """Turns a number back into a tensor where the operator needs one.

    Torch hands a wrapped number to Python as a plain number, which few operators take back.
    """
    for position in _positions_refusing_numbers(function):
        if position < len(args) and type(number := args[position]) in (bool, int, float, complex):
            exact = {float: torch.float64, complex: torch.complex128}.get(type(number))
            with without_modes():
                tensor = torch.tensor(number, dtype=exact, device="cpu")
            args = (*args[:position], tensor, *args[position + 1 :])
    return tuple(args)


@functools.cache
def _positions_refusing_numbers(function: Any) -> tuple[int, ...]:
    if not isinstance(function, torch._ops.OpOverload):
        return ()
    if _native._should_allow_numbers_as_tensors(function._opname):
        return ()
    arguments = enumerate(function._schema.arguments)
    return tuple(n for n, each in arguments if isinstance(each.type, torch.TensorType))


@contextlib.contextmanager
def _stashing(watcher: OperatorRunner | None) -> Iterator[None]:
    outer = spare_key.stashed()
    try:
        spare_key.stash(watcher)
        yield
    finally:
        spare_key.stash(outer)


@contextlib.contextmanager
def _under(mode: _Mode) -> Iterator[None]:
    try:
        _set_mode(mode)
        yield
    finally:
        _set_mode(None)


def _set_key_and_mode(mode: _Mode | None, *, has_key: bool) -> None:
    spare_key.set_included(has_key)
    _set_mode(mode)
    # When it pops a mode that nothing else holds, torch reads freed memory.
    if mode is None:
        _modes_by_thread.pop(threading.get_ident(), None)
    else:
        _modes_by_thread[threading.get_ident()] = mode


def _set_mode(ours: _Mode | None) -> None:
    """Puts our mode below the user's, so that theirs see each operator as they would without."""
    users = [mode for mode in _modes() if not hasattr(mode, "_mode_key")]
    for _ in users:
        _native._pop_torch_dispatch_stack(None)
    if ours is not None:
        _native._push_on_torch_dispatch_stack(ours)
    for mode in users:
        if not _is_ours(mode):
            _native._push_on_torch_dispatch_stack(mode)


def _modes() -> list[Any]:
    return [_native._get_dispatch_stack_at(n) for n in range(_native._len_torch_dispatch_stack())]


def _is_ours(mode: object) -> bool:
    return type(mode) is _Mode


_is_included: Callable[[Any], bool] = _native._dispatch_tls_is_dispatch_key_included
_is_excluded: Callable[[Any], bool] = _native._dispatch_tls_is_dispatch_key_excluded


def _is_wrapper(cls: Any) -> bool:
    """Whether a subclass turns a call into calls on plain tensors."""
    is_traced = issubclass(cls, FakeTensor | FunctionalTensor)
    return not is_traced and cls.__torch_dispatch__ is not _native._disabled_torch_dispatch_impl


_KERNEL = _on_key if spare_key.IS_BELOW_AUTOGRAD else _above_autograd
CALLED_NATIVELY = (_KERNEL, _Mode.__torch_dispatch__)
