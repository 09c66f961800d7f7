"""Follows what depends on each parameter, also where autograd does not.

A flow is kept by storage, so that views share it. Use all of this with `__torch_function__` off.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ..._core import Stack
from .._internals import files
from .._internals.autograd import base_of, is_in_function
from .._reading import is_tensor
from .._side_table import SideTable
from .._stacks import current
from .._stacks.source_map import running_frames
from .._watching import dataflow
from .._watching.calls import OperatorCall, has_floats, share_of, tensors_in
from .._watching.torch_api import tensors
from .._watching.torch_api.operators import Effect
from .cuts import IN_FUNCTION, NO_GRAD, UNSEEN, Cut, Flow, cut_at, united, without_floats
from .parameters import Parameters

_MOST_ALIASES, _MOST_EXITS = 8, 16


class _Exit(NamedTuple):
    """A value that has left torch as a number or an array, and may come back."""

    at: dataflow.Instructions
    flow: Flow
    lines: dict[int, frozenset[int]]  # From `dataflow.lines_using`.


class _Alias(NamedTuple):
    """A tensor that has been detached, and shares its storage with what it was detached from."""

    cut: Cut
    parameter: int = 0  # If it was one: its bit.


class Flows:
    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._by_storage: SideTable[Flow] = SideTable()
        self._aliases: SideTable[dict[int, _Alias]] = SideTable()  # By `identity_of`.
        self._exits: dict[object, _Exit] = {}  # The latest at each place.

    def of(self, tensor: torch.Tensor) -> Flow | None:
        """The flow that an operator gets from this tensor."""
        base = base_of(tensor)
        if record := self._parameters.record_of(base):
            return united([Flow(record.bit), self._behind_new_leaf(base)])
        if tensors.is_parameter(base) or not (storages := tensors.storages_of(tensor)):
            return None
        flow = united(map(self._by_storage.get, storages))
        if alias := (self._aliases.get(storages[0]) or {}).get(tensors.identity_of(base)):
            flow = Flow(alias.parameter) if alias.parameter else flow
            return flow.cut_at(alias.cut) if flow and flow.attached else flow
        if not (flow and flow.attached):
            return flow
        is_attached = tensor.requires_grad and not base.is_leaf
        if is_attached or is_in_function() or not torch.is_grad_enabled():
            return flow
        if flow.made_in_function is not None:
            return flow.cut_by(IN_FUNCTION, flow.made_in_function)
        return flow.cut_by(UNSEEN, current.capture(1))

    def _behind_new_leaf(self, parameter: torch.Tensor) -> Flow | None:
        """For a result that has been made a parameter, as a hypernetwork's may be by mistake."""
        flow = united(map(self._by_storage.get, tensors.storages_of(parameter)))
        return flow and flow.cut_by(UNSEEN, current.capture(1))

    def keep(self, tensor: torch.Tensor, flow: Flow | None, is_added: bool = False) -> None:
        for storage in tensors.storages_of(tensor) if flow else ():
            if whole := united([self._by_storage.get(storage), flow]) if is_added else flow:
                self._by_storage[storage] = whole

    def note_alias(self, tensor: torch.Tensor, alias: torch.Tensor, by: str) -> None:
        """Hears that `alias`, which may be the tensor itself, has been detached from it."""
        tensor, alias = map(tensors.outside_transforms, (tensor, alias))
        base, key = base_of(tensor), tensors.identity_of(alias)
        record = self._parameters.record_of(base)
        for storage in tensors.storages_of(alias):
            aliases, flow = self._aliases.get(storage) or {}, self._by_storage.get(storage)
            known = aliases.get(tensors.identity_of(base))
            aliases.pop(key, None)  # A tensor that is gone may have had the same identity.
            if known is None and (record or (flow and flow.attached)):
                captured = current.capture(1)
                # Torch detaches parameters to save them, or to send them to other ranks.
                if not (record and _is_torchs(captured)):
                    known = _Alias(cut_at(by, captured), record.bit if record else 0)
            if known:
                self._aliases[storage] = dict([*aliases.items(), (key, known)][-_MOST_ALIASES:])

    def note_exit(self, tensor: torch.Tensor, by: str) -> None:
        if flow := self.of(tensor):
            at = dataflow.running()
            place = dataflow.place_of(at)
            earlier = self._exits.pop(place, None)  # A loop may gather several for one tensor.
            flow = united([earlier and earlier.flow, flow.cut_by(by, current.capture(1))]) or flow
            self._exits[place] = _Exit(at, flow, dict(dataflow.lines_using(at)))
            for oldest in list(self._exits)[:-_MOST_EXITS]:
                self._exits.pop(oldest, None)

    def follow(self, whole: OperatorCall, result: Any) -> None:
        if whole.operator.effect is Effect.READS_OUT:
            self.note_exit(whole.args[0], "item() or another read of its value")
        elif whole.operator.name == "aten.detach":  # Only a dispatch mode sees it.
            self.note_alias(whole.args[0], result, "detach() or .data")
        elif whole.operator.effect is not Effect.NONE:
            for position, call in enumerate(whole.split()):
                is_split = whole.operator.is_for_each
                self._follow(call, share_of(result, position) if is_split else result)

    def _follow(self, call: OperatorCall, result: Any) -> None:
        # Other arguments that it writes, such as running statistics, are not what it is for.
        written = call.written()[:1] if call.operator.writes else []
        inputs = [each for each in call.inputs() if not (written and each is written[0])]
        if written and self._parameters.note_write(written[0], has_source=bool(inputs)):
            return
        self._parameters.note_uses(inputs)
        flow = united([*map(self.of, inputs), *self._coming_back(call)])
        if flow is None:
            return
        if flow.attached and is_in_function():
            flow = flow._replace(made_in_function=current.capture(1))
        elif flow.attached and not torch.is_grad_enabled():
            flow = flow.cut_by(NO_GRAD, current.capture(1))
        for output in [result] if is_tensor(result) else tensors_in([result]) or written:
            own = flow
            if flow.attached and not has_floats(output):
                by = without_floats(call.operator.name, output.dtype)
                own = flow.cut_by(by, current.capture(1))
            self.keep(output, own, is_added=bool(written))

    def _coming_back(self, call: OperatorCall) -> Iterator[Flow]:
        """Yields the flows of the values from Python that may be among a call's arguments."""
        if not self._exits:
            return
        if call.operator.effect is not Effect.LOADS and float not in map(type, call.args):
            return
        exits = list(self._exits.values())
        frames = {frame for each in exits for frame in each.lines}
        lines = [(id(each), each.f_lineno) for each in running_frames() if id(each) in frames]
        for each in exits:
            if any(line in each.lines.get(frame, ()) for frame, line in lines):
                meeting = dataflow.meeting_of(each.at, dataflow.running())
                if meeting and meeting.is_used:
                    yield each.flow


def _is_torchs(captured: Stack) -> bool:
    """Whether the innermost frame that is not ours is torch's."""
    theirs = (each for each in captured[::-1] if not each.filename.startswith(dataflow.OURS))
    return all(each.filename.startswith(files.TORCH) for each in itertools.islice(theirs, 1))
