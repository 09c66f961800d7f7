"""Reads the values of the program's tensors, so that the program cannot notice."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch

from ..._internals.target import Target
from ..._reading import UNKNOWN, definition, from_slot, is_tensor, stored_attribute
from . import dispatch, spare_key

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

TENSOR = Target("torch._tensor:Tensor")
TOLIST, NUMPY = TENSOR.member("tolist"), TENSOR.member("numpy")

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_READABLE = frozenset(
    (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128)
)
_COMPRESSED = (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)


def unobserved(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keeps a function's operations from watchers, modes, subclasses, transforms and autograd.

    It is no context manager, since an interrupt could leave the guards in a generator open.
    """

    @functools.wraps(function)
    def run(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with (
            spare_key.excluded(),
            dispatch.without_modes(),
            torch._C.DisableTorchFunction(),
            torch._C._DisableFuncTorch(),
            torch._C._DisableAutocast(),
            torch._C._AutoDispatchBelowADInplaceOrView(),
        ):
            return function(*args, **kwargs)

    return run


def outside_transforms(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that `vmap` or another transform has wrapped, or else the tensor itself."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def plain_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """Returns the plain tensors that hold a tensor's values, also for a wrapper or sparse one."""
    if dispatches_in_python(tensor := outside_transforms(tensor)):
        return [part for each in _held_by(tensor) for part in plain_parts(each)]
    if tensor.layout is torch.strided:
        return [tensor]
    if tensor.layout is torch.sparse_coo:
        return [tensor._values()]
    return [tensor.values() if tensor.layout in _COMPRESSED else tensor]


def _held_by(wrapper: torch.Tensor) -> list[torch.Tensor]:
    """Returns a wrapper subclass's inner tensors. Only a traceable one is known to show all."""
    if definition(type(wrapper), "__tensor_flatten__")[0] is None:
        return []
    if from_slot(wrapper, "completed") is False:  # A collective is still writing it.
        return []
    slots: Any = definition(type(wrapper), "__slots__")[1]
    in_slots: list[Any] = [from_slot(wrapper, name) for name in (() if slots is UNKNOWN else slots)]
    return [each for each in (*vars(wrapper).values(), *in_slots) if is_tensor(each)]


def dispatches_in_python(tensor: torch.Tensor) -> bool:
    if type(tensor) in _PLAIN:
        return False
    return bool(torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python))


def storages_of(tensor: torch.Tensor) -> list[torch.UntypedStorage]:
    """The storages that hold a tensor's values. As a rule there is one."""
    if type(tensor) in _PLAIN and torch._C._has_storage(tensor):
        return [tensor.untyped_storage()]
    parts = unobserved(plain_parts)(tensor)
    return [each.untyped_storage() for each in parts if torch._C._has_storage(each)]


def identity_of(tensor: torch.Tensor) -> int:
    """Like `id`, but it lasts as long as torch has the tensor."""
    return tensor._cdata


def identity_of_mesh(tensor: torch.Tensor) -> int:
    """The `id` of a DTensor's mesh, and 0 for any other tensor."""
    mesh = stored_attribute(from_slot(tensor, "_spec"), "mesh")
    return id(mesh) if type(mesh).__name__ == "DeviceMesh" else 0


def has_memory(tensor: torch.Tensor) -> bool:
    """Whether a tensor's elements lie in plain memory, at its strides."""
    return (
        tensor.layout is torch.strided
        and not (tensor.is_meta or tensor.is_nested or tensor._is_zerotensor())
        and not dispatches_in_python(tensor)
        and torch._C._has_storage(tensor)
        and not torch._is_functional_tensor(tensor)
        and tensor.untyped_storage().nbytes() > 0  # FSDP frees it and keeps the shape.
    )


def is_readable(tensor: torch.Tensor) -> bool:
    """Whether a tensor has floats in plain memory, which can be read now."""
    return (
        tensor.dtype in _READABLE
        and has_memory(tensor)
        and not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def wait_for(tensor: torch.Tensor) -> None:
    """Waits until what the tensor's device has been asked to do is done."""
    if not tensor.is_cpu and is_readable(tensor):
        torch.accelerator.current_stream(tensor.device).synchronize()


def is_parameter(tensor: torch.Tensor) -> bool:
    return issubclass(type(tensor), torch.nn.Parameter) or "_is_param" in vars(tensor)


def count_of_writes(tensor: torch.Tensor) -> tuple[int, int]:
    """Returns an identity for the version counter of a tensor and its views, and its value.

    A write on any thread adds one after its operator has returned, but not to an inference tensor.
    """
    base = tensor if tensor._base is None else tensor._base
    return base._cdata, 0 if tensor.is_inference() else tensor._version


def is_shared_outside(storage: torch.UntypedStorage) -> bool:
    """Whether NumPy or another process has this memory too."""
    return not storage.resizable() or (storage.device.type == "cpu" and storage.is_shared())
