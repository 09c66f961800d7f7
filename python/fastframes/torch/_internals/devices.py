"""Accelerators: the errors that they raise late, and tensors that are on different ones."""

import operator
import os
import re

import torch
from torch.fx import Node

from .._reading import message_of, name_of

BLOCKING = "CUDA_LAUNCH_BLOCKING=1"

# These check values inside their kernel. The others with such names get indexes that are safe.
_CHECKING = re.compile(
    r"index|gather|scatter|embedding|take|one_hot|nll_loss|cross_entropy|multinomial|assert_async"
)
_SAFE = re.compile(
    r"_unsafe_|(slice|select|diagonal|strided|reduce)_scatter|all_gather|offsets_to_"
)
_LATE = re.compile(r"device-side assert|illegal memory access")
_MISMATCH = re.compile(
    r"Expected all tensors to be on the same device|is not on the expected device"
    r"|Unhandled FakeTensor Device Propagation"
)


def checks_an_index(node: Node) -> bool:
    if node.target is operator.getitem or node.target is operator.setitem:
        indexes: list[Node] = []
        torch.fx.node.map_arg(node.args[1], indexes.append)
        return bool(indexes)
    name = node.target if type(node.target) is str else name_of(node.target)
    return node.op.startswith("call_") and bool(_CHECKING.search(name)) and not _SAFE.search(name)


def is_bad_index(error: BaseException) -> bool:
    return "index out of bounds" in message_of(error) or is_raised_late(error)


def is_raised_late(error: BaseException) -> bool:
    """Whether a kernel has failed on the device, which tells the host at some later call."""
    return bool(_LATE.search(message_of(error)))


def launches_block() -> bool:
    name, _, value = BLOCKING.partition("=")
    return os.environ.get(name) == value


def is_mismatch(error: BaseException) -> bool:
    return bool(_MISMATCH.search(message_of(error)))


def device_of(value: object) -> str | None:
    """None for anything but a tensor."""
    if not issubclass(type(value), torch.Tensor):
        return None
    with torch._C.DisableTorchFunction():
        device = vars(value).get("fake_device") or vars(value).get("_fake_device")
        return str(device or vars(torch._C.TensorBase)["device"].__get__(value))
