"""Operators as a dispatch mode meets them: what each does with the values of its tensors."""

import contextlib
import enum
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from .assumptions import assume

MODES = (assume("torch.utils._python_dispatch:TorchDispatchMode.ignore_compile_internals"),)

_Mode = TypeVar("_Mode")


class Effect(enum.Enum):
    NONE = "its results are views, or are not ready yet"
    MAY_COPY = "it gives a view if it can, and else calls another operator"
    ALLOCATES = "its result is uninitialized"
    LOADS = "its result holds data from Python"
    READS_OUT = "its result is a Python number"
    MAPS = "each element of its result comes from that element of each input"
    MOVES = "each element of its result is a copy of one, or zero"
    MIXES = "any element of its result may come from any"
    HIDES = "it runs other operators out of sight"


_EFFECTS = {
    Effect.ALLOCATES: "empty empty_like empty_strided empty_permuted new_empty new_empty_strided",
    Effect.LOADS: "lift_fresh lift_fresh_copy",
    Effect.READS_OUT: "_local_scalar_dense item",
    Effect.NONE: "_unsafe_view set_ resize_ resize_as_",
    Effect.MAPS: "copy_ _to_copy clone masked_fill masked_fill_ fill_",
    Effect.MOVES: "where cat stack index index_select gather masked_select embedding flip roll "
    "repeat tril triu slice_backward select_backward",
}
_EFFECT_BY_NAME = {f"aten.{n}": effect for effect, names in _EFFECTS.items() for n in names.split()}
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_OVERWRITERS = ("aten.copy_", "aten.fill_", "aten.zero_", "aten._foreach_copy_")
# Their schemas do not say so.
_WRITE_STATISTICS = ("aten.native_batch_norm", "aten.cudnn_batch_norm", "aten.miopen_batch_norm")
_COLLECTIVES = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "c10d_functional")


class Operator(NamedTuple):
    name: str
    effect: Effect
    # Arguments, each as its position and its name.
    writes: tuple[tuple[int, str], ...] = ()
    ignores: tuple[tuple[int, str], ...] = ()  # Those whose values it does not read.
    can_repeat: bool = False  # Whether one more call would go unnoticed.


@functools.cache
def described(function: Any) -> Operator:
    if not isinstance(function, torch._ops.OpOverload):
        return Operator(str(function.name()), Effect.HIDES)
    name, tags = str(function.overloadpacket), function.tags
    arguments = dict(enumerate(function._schema.arguments))
    writes = [(n, each.name) for n, each in arguments.items() if each.is_write]
    if name in _WRITE_STATISTICS:
        writes += [(n, each.name) for n, each in arguments.items() if "running_" in each.name]
    ignores = [(n, each.name) for n, each in arguments.items() if each.is_out]
    fills_at_random = writes and torch.Tag.nondeterministic_seeded in tags
    if name in _OVERWRITERS or fills_at_random or name.endswith("_like") or ".new_" in name:
        ignores.append((0, arguments[0].name))
    if function.is_view and torch._C._dispatch_has_kernel_for_dispatch_key(
        function.name(), _COMPOSITE
    ):
        effect = Effect.MAY_COPY  # Only under `inference_mode` does a mode meet these whole.
    elif function.is_view or torch.Tag.inplace_view in tags or is_collective(function):
        effect = Effect.NONE
    else:
        effect = Effect.MAPS if torch.Tag.pointwise in tags else Effect.MIXES
    effect = _EFFECT_BY_NAME.get(name, effect)
    if effect is Effect.MOVES and writes:  # Its `out=` form.
        effect = Effect.MIXES
    is_pure = not writes and torch.Tag.nondeterministic_seeded not in tags
    can_repeat = is_pure and name.startswith("aten.") and "batch_norm" not in name
    return Operator(name, effect, tuple(writes), tuple(ignores), can_repeat)


def steps_of(function: Any) -> Callable[..., Any]:
    """A composite operator's own code, which calls other operators."""
    return functools.partial(function._op_dk, _COMPOSITE)


def runs_plain_bodies(function: Any) -> bool:
    """Whether a higher-order op just calls the functions among its arguments."""
    return function.name() in ("cond", "while_loop", "while_loop_stack_output", "map_impl")


def is_collective(target: object) -> bool:
    return str(target).removeprefix("torch.ops.").partition(".")[0] in _COLLECTIVES


class ModeBesideCompiler(TorchDispatchMode):
    """A mode under which Dynamo compiles as usual, and which lets subclasses go first."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Torch's way would import Dynamo. We hide the code instead."""
        return False


def active_mode(kind: type[_Mode]) -> _Mode | None:
    """The innermost mode of a kind. Autograd's threads have those of the pass's caller."""
    modes = reversed(_get_current_dispatch_mode_stack())
    return next((mode for mode in modes if isinstance(mode, kind)), None)


def has_wrapper(types: Iterable[Any]) -> bool:
    """Whether one of these subclasses will turn the call into calls on plain tensors."""
    handlers = [cls.__torch_dispatch__ for cls in types]
    is_traced = any(issubclass(cls, FakeTensor | FunctionalTensor) for cls in types)
    return not is_traced and any(h is not torch._C._disabled_torch_dispatch_impl for h in handlers)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Keeps our own operations from modes, subclasses, transforms and autograd."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableFuncTorch(),
        torch._C._AutoDispatchBelowADInplaceOrView(),
    ):
        yield


def plain_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The plain tensors that hold the values of a wrapper of torch's, or the tensor itself."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    if not _has_key(tensor, torch._C.DispatchKey.Python):
        return [tensor]
    # Only a wrapper that can be traced is known to show all that it holds.
    held = vars(tensor).values() if hasattr(type(tensor), "__tensor_flatten__") else ()
    return [each for each in held if type(each) is torch.Tensor]


_READABLE = frozenset(
    (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128)
)


def is_readable(tensor: torch.Tensor) -> bool:
    """Whether a tensor has floats in plain memory, which can be read now."""
    return (
        tensor.dtype in _READABLE
        and tensor.layout is torch.strided
        and not (tensor.is_meta or tensor.is_nested or tensor._is_zerotensor())
        and not _has_key(tensor, torch._C.DispatchKey.Python)
        and not torch._is_functional_tensor(tensor)
        and not torch._C._functorch.is_legacy_batchedtensor(tensor)
        and not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def _has_key(tensor: torch.Tensor, key: Any) -> bool:
    return type(tensor) is not torch.Tensor and bool(torch._C._dispatch_keys(tensor).has(key))


def is_tracing() -> bool:
    """Whether tensors are fake now, so that they have no values."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
