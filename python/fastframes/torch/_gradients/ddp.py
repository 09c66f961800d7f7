"""Names the parameters behind the indices in DDP's error for unused ones, and says why."""

import re
import sys
from typing import Any

import torch

from .._hooks import Part, Patch, Target
from .._layers.names import Layers, own_parameters
from .._layers.variables import made_in_source
from .._notes import add_note
from .._reading import message_of, stored_attribute
from .finder import watching_finders
from .reasons import Loss, Reason

_INDICES = re.compile(r"Parameter indices which did not receive grad for rank \d+:([ \d]*)")
_DDP = Target("torch.nn.parallel.distributed:DistributedDataParallel")
_HINT = "find_lost_gradients() or --find-lost-gradients tells why they were not used."


def note_unused(error: BaseException, reducer: object) -> None:
    wrapper = sys._getframe(1).f_locals.get("self")
    if stored_attribute(wrapper, "reducer") is not reducer:
        return
    with torch._C.DisableTorchFunction():
        unused = _unused_in(error, wrapper)
        finders = watching_finders()
        losses = finders[-1].losses_in_last_pass(unused) if finders else _by_module(unused, wrapper)
    for each in losses:
        add_note(error, each.note())
    if losses and not finders:
        add_note(error, _HINT)


def _unused_in(error: BaseException, wrapper: Any) -> list[torch.Tensor]:
    """The reducer numbers the parameters that needed a gradient when it was made.

    If some have been frozen since, the numbers are only sure if it had all of them.
    """
    match, own = _INDICES.search(message_of(error)), stored_attribute(wrapper, "_module_parameters")
    count = stored_attribute(wrapper, "logger")._get_ddp_logging_data().ints_map
    fitting = (own, [each for each in own if each.requires_grad])
    known = next((each for each in fitting if len(each) == count["num_parameter_tensors"]), None)
    return [known[int(index)] for index in match[1].split()] if match and known else []


def _by_module(unused: list[torch.Tensor], wrapper: object) -> list[Loss]:
    layers, ids = Layers(), set(map(id, unused))
    layers.of(wrapper, None)
    names: dict[Reason, list[str]] = {}
    for layer, module in layers.living():
        for name in (name for name, each in own_parameters(module).items() if id(each) in ids):
            where = made_in_source(layers, layer, name)
            reason = Reason("It is made here" if where else "Its line is not known", where)
            names.setdefault(reason, []).append(layers.name_of(layer, name))
    return [Loss(tuple(own), reason) for reason, own in names.items()]


PATCHES = Part(
    Patch(
        Target("torch._C._distributed_c10d:Reducer._rebuild_buckets", optional=True),
        failed=note_unused,
    ),
    assumes=(
        _DDP.member("_pre_forward", "self.reducer._rebuild_buckets()"),
        _DDP.member("__init__", "self._module_parameters = "),
    ),
    gives="the names of the parameters that DDP finds unused",
)
