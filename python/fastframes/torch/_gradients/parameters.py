"""Knows each parameter: its name, where it is used, and whether it learns or should.

It holds none of them, not even weakly, since torch will not swap a tensor that has a weak
reference. Use all of this with `__torch_function__` off.
"""

import weakref
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ..._core import Stack
from ..._findings.provenance import Provenance
from .._internals.autograd import base_of, is_in_function
from .._layers.names import Layer, named_modules, own_parameters
from .._layers.running import RunningLayers
from .._layers.variables import variables_with_modules
from .._reading import name_of_type, stored_attribute
from .._side_table import SideTable
from .._stacks import current
from .._steps import living_optimizers, parameters_of
from .._watching.torch_api import tensors


class Use(NamedTuple):
    where: Provenance
    # The calls of modules that it is inside, the outermost first, each with all its frames.
    calls: tuple[tuple[Layer, Stack], ...] = ()
    is_aside: bool = False  # Outside a model and with parameters alone, as in logging their norm.


@dataclass(eq=False)
class ParameterRecord:
    bit: int
    is_followed: bool = True  # False for a subclass whose uses no watcher sees.
    layer: Layer | None = None
    name: str = ""  # Its attribute. Without a layer, what else is known of it.
    is_training: bool = True  # Whether its module is.
    first_use: Use | None = None
    last_used_in: int = -1  # The number of the pass that came next.
    is_written: bool = False
    learns: bool = False
    is_in_optimizer: bool = False
    is_stepped: bool = False
    mesh: int = 0  # The `id` of a DTensor's.

    @property
    def key(self) -> Hashable:
        return (self.layer.today(), self.name) if self.layer else self

    @property
    def is_only_used_aside(self) -> bool:
        return self.first_use is not None and self.first_use.is_aside


class Parameters:
    def __init__(self, layers: RunningLayers) -> None:
        self._layers = layers
        self._by_storage: SideTable[dict[int, ParameterRecord]] = SideTable()
        self._by_bit: dict[int, weakref.ref[ParameterRecord]] = {}
        self._free_bits: list[int] = []
        self._leaves: set[int] = set()  # The tensors that only an optimizer makes parameters.
        self._used: dict[ParameterRecord, None] = {}  # Since the last pass, if they do not learn.
        # By `key`. While a module runs, FSDP gives it a whole parameter for each sharded one.
        self._first_used_as: dict[Hashable, ParameterRecord] = {}
        self._has_looked_for_optimizers = False
        self.passes = 0
        self.listed: dict[Hashable, ParameterRecord] = {}  # Those that a pass or a step has met.
        self.frozen: set[Layer] = set()  # The modules with a parameter that needs no gradient.
        self.variables: dict[Layer, Provenance] = {}  # Where each outermost module is set.

    def record_of(self, tensor: torch.Tensor) -> ParameterRecord | None:
        """None unless the tensor is a parameter that needs a gradient."""
        identity = tensors.identity_of(tensor)
        if not (
            (tensors.is_parameter(tensor) or identity in self._leaves) and tensor.requires_grad
        ):
            return None
        if not (storages := tensors.storages_of(tensor)):
            return None
        records = self._by_storage.get_or_make(storages[0], dict)
        if identity not in records:
            bit = self._free_bits.pop() if self._free_bits else 1 << len(self._by_bit)
            records[identity] = ParameterRecord(bit, not tensors.dispatches_in_python(tensor))
            records[identity].mesh = tensors.identity_of_mesh(tensor)
            self._by_bit[bit] = weakref.ref(records[identity])
        return records[identity]

    def note_uses(self, inputs: Sequence[torch.Tensor], use: Use | None = None) -> None:
        # Both are found once, since there may be thousands of inputs.
        is_outside, is_aside = None, False
        for tensor in map(base_of, inputs):
            if (record := self.record_of(tensor)) is None:
                continue
            first = record.first_use
            if first is None or (first.is_aside and not record.learns):
                if is_outside is None:
                    is_outside = not (use or is_in_function() or self._layers.innermost())
                    is_aside = is_outside and all(tensors.is_parameter(base_of(x)) for x in inputs)
                if is_outside and not torch.is_grad_enabled():  # It is saved, moved or measured.
                    continue
                if first is None or not is_aside:
                    record.first_use = use or Use(
                        current.call_site(current.capture(1)).where, self._layers.calls(), is_aside
                    )
                    self._note_place(tensor, record)
            record.last_used_in = self.passes
            if not record.learns:
                self._used[record] = None

    def _note_place(self, tensor: torch.Tensor, record: ParameterRecord) -> None:
        running = None if record.layer else self._layers.innermost()
        for _, module in named_modules(running.module()) if running else ():
            for name, each in own_parameters(module).items():
                if each is tensor and (layer := self._layers.known(module)):
                    self._first_used_as.setdefault((layer.today(), name), record)
                    return

    def as_used(self, record: ParameterRecord) -> ParameterRecord | None:
        """The record that has a parameter's uses. None if no watcher can see those."""
        if record.is_followed:
            return record
        if (whole := self._first_used_as.get(record.key)) and whole.is_followed:
            return whole
        alike = (x for x in self.listed.values() if x.mesh == record.mesh != 0)
        others = (self._first_used_as.get(each.key) for each in alike)
        return record if any(each and each.is_followed for each in others) else None

    def note_cut_off(self, bits: int) -> None:
        """Hears of parameters on which a loss depends, though no operator may have got them."""
        self._used.update(dict.fromkeys(x for x in self.with_bits(bits) if not x.learns))

    def note_write(self, tensor: torch.Tensor, has_source: bool) -> bool:
        """Returns whether the tensor is a parameter's memory."""
        known = (self._by_storage.get(each) or {} for each in tensors.storages_of(tensor))
        records = [record for each in known for record in each.values()]
        for record in records:
            record.is_written |= has_source and record.key in self.listed
        return bool(records) or tensors.is_parameter(tensor)

    def note_gradients(self, leaves: Iterable[torch.Tensor]) -> None:
        for record in filter(None, map(self.record_of, leaves)):
            record.learns = True

    @property
    def all_learn(self) -> bool:
        return self.passes > 0 and not self._used and not self.lost()

    def after_pass(self) -> int:
        """Takes stock of the models, and returns the bits that no parameter has any more."""
        if not self.all_learn:
            if not self.passes:
                self._learn_variables()
            self._list_models()
            for record in self._used:
                self._list(record)
            self._used = {}
        if not self._has_looked_for_optimizers:
            self._has_looked_for_optimizers = True
            for parameter in (p for each in living_optimizers() for p in parameters_of(each)):
                if held := self.record_of(parameter):
                    held.is_in_optimizer = True
        self.passes += 1
        self._free_bits = [bit for bit, record in self._by_bit.items() if record() is None]
        return sum(self._free_bits)

    def after_step(self, optimizer: object) -> None:
        unnamed = False
        for index, parameter in enumerate(parameters_of(optimizer)):
            if not tensors.is_parameter(parameter):
                self._leaves.add(tensors.identity_of(parameter))
            if record := self.record_of(parameter):
                record.learns |= parameter.is_leaf and parameter.grad is not None
                if not record.is_stepped:
                    record.is_stepped = record.is_in_optimizer = True
                    # Its uses were not followed until now, unless it is a `Parameter`.
                    record.is_followed &= tensors.is_parameter(parameter)
                    unnamed |= not (record.layer or record.learns)
                    record.name = (
                        record.name or f"tensor {index} of {name_of_type(type(optimizer))}"
                    )
                    self._list(record)
        if unnamed:  # They may belong to a model that has never been called.
            self._learn_variables(adds_models=True)
            self._list_models()

    def lost(self) -> list[ParameterRecord]:
        """Those that should learn and do not.

        If there are optimizers, only theirs should. Nor should a teacher in eval mode.
        """
        stand_ins = {x for key, x in self._first_used_as.items() if key in self.listed}
        listed = [x for x in self.listed.values() if x.layer or x not in stand_ins]
        listed = (
            [each for each in listed if each.is_stepped]
            or [each for each in listed if each.is_in_optimizer]
            or listed
        )
        others_train = any(each.learns and each.is_training for each in listed)
        return [x for x in listed if not x.learns and (x.is_training or not others_train)]

    def with_bits(self, bits: int) -> Iterator[ParameterRecord]:
        records = (record() for bit, record in list(self._by_bit.items()) if bit & bits)
        return filter(None, records)

    def name_of(self, record: ParameterRecord) -> str:
        if record.layer:
            return self._layers.name_of(record.layer, record.name)
        return record.name or "a parameter of no module"

    def _list_models(self) -> None:
        seen = set()
        for layer, module in self._layers.living():
            for name, parameter in own_parameters(module).items():
                if (record := self.record_of(parameter)) is None:
                    self.frozen.add(layer)
                    self.listed.pop((layer, name), None)
                elif record not in seen:  # A tied one keeps its first name.
                    seen.add(record)
                    if record.key != (layer, name):
                        self.listed.pop(record.key, None)
                    record.layer, record.name = layer, name
                    record.is_training = stored_attribute(module, "training") is not False
                    record.learns |= parameter.is_leaf and parameter.grad is not None
                    self._list(record)

    def _list(self, record: ParameterRecord) -> None:
        # One that is written from other tensors between passes is an average, like a teacher's.
        earlier = self.listed.get(record.key, record)
        record.learns |= record.is_written or earlier is not record
        if record.layer or record.is_stepped or not record.learns:
            self.listed[record.key] = record
        else:
            self.listed.pop(record, None)

    def _learn_variables(self, adds_models: bool = False) -> None:
        for variable in variables_with_modules():
            layer = self._layers.known(variable.module)
            if layer is None and adds_models and self._has_unnamed(variable.module):
                layer = self._layers.of(variable.module, None)
            if layer and not layer.path and layer not in self.variables:
                self.variables[layer] = variable.set_at

    def _has_unnamed(self, model: object) -> bool:
        own = (p for _, each in named_modules(model) for p in own_parameters(each).values())
        return any(x.is_stepped and not x.layer for x in filter(None, map(self.record_of, own)))
