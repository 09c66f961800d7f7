"""Keeps what it takes to run a call of a compiled graph again, leaving no trace in the program."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule

from ..._core import Stack, Wrapper, enter_scope
from .._autograd import torch_api as autograd_api
from .._internals import autograd, fx
from .._layers.running import BoundGraph
from .._reading import is_tensor
from .._stacks import current
from .._stacks.current import CallSite
from .._watching.calls import parts_in, tensors_in
from .._watching.torch_api import tensors
from . import torch_api
from .replays import Records, Replay
from .running_operator import Rerun


@dataclass
class WatchedGraph:
    """One of Dynamo's graphs, and what its backend has made of it."""

    module: GraphModule
    compiled: Callable[..., Any]
    # The positions of the inputs that it writes. Before its first call: all that it may write.
    written: tuple[int, ...]
    can_rerun: bool  # Not if it talks to other processes, or calls a function of the user's.
    has_custom_operators: bool
    module_paths: list[fx.ModulePath]
    # Tensors that it has as attributes, and not as inputs, as a compiled optimizer has its state.
    own_tensors: list[torch.Tensor]
    has_run: bool = False


class Gradient(NamedTuple):
    """The gradient that a compiled backward got for an output of the graph, or for its base."""

    output: int
    is_for_base: bool
    value: torch.Tensor


class GraphCall:
    """One call of a compiled graph, with the inputs and the state that it started from."""

    def __init__(
        self, graph: WatchedGraph, args: Sequence[Any], captured: Stack, layers: BoundGraph
    ) -> None:
        self.graph, self._captured, self.layers = graph, captured, layers
        self._takes_gradient = [is_tensor(each) and each.requires_grad for each in args]
        # Detached, or the call's autograd node would keep itself alive through them.
        self.inputs = [each.detach() if is_tensor(each) else each for each in args]
        self._copies = {index: _copy(self.inputs[index]) for index in graph.written}
        self._versions = self._versions_now()
        self._own_versions = list(map(autograd.version_of, graph.own_tensors))
        self.written: tuple[int, ...] = ()
        self.own_written: list[torch.Tensor] = []
        self._had_grad = torch.is_grad_enabled()
        self._devices = {torch.device("cpu"), *(each.device for each in tensors_in(args))}
        self._random = _random_states(self._devices)
        self._autocasts = {
            name: (torch.get_autocast_dtype(name), torch.is_autocast_enabled(name))
            for name in {device.type for device in self._devices}
            if torch.amp.is_autocast_available(name)
        }
        self._first_number = autograd.next_sequence_number()
        self._random_after: list[list[int]] = []
        # The results of its custom operators, kept until its own results are labelled. Their
        # backward is the user's code, so the backward of such a graph is never run again.
        self.records: Records | None = None
        self.draws_differ = False  # Whether the last rerun has left another random state.

    @property
    def site(self) -> CallSite:
        return current.call_site(self._captured, ends_in_graph=True)

    def record_end(self) -> None:
        """Notes which inputs the call has written, and keeps their earlier values for a rerun."""
        self._random_after = self._random_now()
        pairs = enumerate(zip(self._versions, self._versions_now(), strict=True))
        changed = {n for n, (old, new) in pairs if old != new}
        unknown = (
            n for n in self._copies if self._versions[n] is None and is_tensor(self.inputs[n])
        )
        self.written = tuple(sorted(changed.union(unknown)))
        known = self.graph.written if self.graph.has_run else ()
        self.graph.written, self.graph.has_run = tuple({*known, *self.written}), True
        own = zip(self.graph.own_tensors, self._own_versions, strict=True)
        self.own_written = [each for each, old in own if autograd.version_of(each) != old]
        # Copies would not see each other's changes.
        self._is_whole = self._copies.keys() >= changed and not self._shares_memory()
        for index in self._copies.keys() & self.written:
            self.inputs[index] = self._copies[index]
        self._copies, self._versions = {}, self._versions_now()

    def _shares_memory(self) -> bool:
        """Whether an input that the call has written shares its memory with another input."""

        @tensors.unobserved
        def storages(value: object) -> set[int]:
            parts = filter(tensors.has_memory, parts_in([value]))
            return {part.untyped_storage().data_ptr() for part in parts}

        if not self.written:
            return False
        users = Counter(address for each in self.inputs for address in storages(each))
        return any(users[at] > 1 for n in self.written for at in storages(self.inputs[n]) if at)

    def has_made(self, grad_fn: autograd_api.GradFn) -> bool:
        return autograd_api.sequence_nr_of(grad_fn) >= self._first_number

    def can_rerun(self) -> bool:
        if not self.graph.can_rerun or (self.graph.has_custom_operators and not self.records):
            return False
        if self.own_written:  # A second run would change them again.
            return False
        return self._is_whole and self._versions == self._versions_now()

    def can_run_compiled_again(self) -> bool:
        """Whether the compiled code can be rerun inside a later operator, where subclasses fail."""
        is_plain = not any(map(tensors.dispatches_in_python, tensors_in(self.inputs)))
        return is_plain and not self.graph.has_custom_operators

    def keep_copies(self) -> None:
        """Copies the inputs, so that later writes to them do not affect a rerun."""
        self.inputs = list(map(_copy, self.inputs))
        self._versions = self._versions_now()

    def rerun(self, function: Callable[..., Any], gradients: list[Gradient] | None) -> list[Any]:
        """Calls `function` as the graph was called, and returns its outputs and written inputs.

        With `gradients` for the outputs, it returns the gradient of each input instead.
        """
        scopes: list[object] = [Rerun(self.site, __file__), self.layers]
        if self.records:
            scopes.append(Replay(self.records))
        run = Wrapper(self._run, print, before=lambda *args: list(map(enter_scope, scopes)))
        with (
            torch_api.without_autograd() if self.records else contextlib.nullcontext(),
            _random_as(self._random),
            torch_api.without_saving_hooks(),
            torch.autograd.set_detect_anomaly(True, check_nan=False),
            torch.autograd.set_multithreading_enabled(False),
            torch.set_grad_enabled(self._had_grad),
        ):
            return list(run(function, gradients))

    def _run(self, function: Callable[..., Any], gradients: list[Gradient] | None) -> Sequence[Any]:
        leaves = {
            index: each.detach().requires_grad_()
            for index, each in enumerate(self.inputs)
            if self._takes_gradient[index]
        }
        copies = [_copy(leaves.get(index, each)) for index, each in enumerate(self.inputs)]
        with contextlib.ExitStack() as stack:
            for device_type, (dtype, is_on) in self._autocasts.items():
                stack.enter_context(torch.autocast(device_type, dtype, is_on, cache_enabled=False))
            outputs: Sequence[Any] = function(*copies)
        self.draws_differ = self._random_now() != self._random_after
        if gradients is None:
            return [*outputs, *(copies[index] for index in self.written)]
        roots = [
            autograd.base_of(outputs[each.output]) if each.is_for_base else outputs[each.output]
            for each in gradients
        ]
        values = [each.value for each in gradients]
        found = torch.autograd.grad(roots, list(leaves.values()), values, allow_unused=True)
        by_input = dict(zip(leaves, found, strict=True))
        return [by_input.get(index) for index in range(len(copies))]

    def _versions_now(self) -> list[int | None]:
        return [autograd.version_of(each) if is_tensor(each) else None for each in self.inputs]

    def _random_now(self) -> list[list[int]]:
        return [state.tolist() for state in _random_states(self._devices).values()]


def _copy(value: Any) -> Any:
    """Copies a tensor with its strides, since a graph may depend on them."""
    if not is_tensor(value):
        return value
    copy = value.clone()
    if value.layout is not torch.strided or value.is_nested or copy.stride() == value.stride():
        return copy
    span = 1 + sum(
        (size - 1) * step for size, step in zip(value.shape, value.stride(), strict=True)
    )
    return value.as_strided([span], [1]).clone().as_strided(value.shape, value.stride())


def _random_states(devices: set[torch.device]) -> dict[torch.device, torch.Tensor]:
    return {
        device: torch.get_rng_state()
        if device.type == "cpu"
        else torch.get_device_module(device).get_rng_state(device)
        for device in devices
        if device.type != "meta"
    }


def _set_random_states(states: dict[torch.device, torch.Tensor]) -> None:
    for device, state in states.items():
        if device.type == "cpu":
            torch.set_rng_state(state)
        else:
            torch.get_device_module(device).set_rng_state(state, device)


@contextlib.contextmanager
def _random_as(states: dict[torch.device, torch.Tensor]) -> Iterator[None]:
    now = _random_states(set(states))
    try:
        _set_random_states(states)
        yield
    finally:
        _set_random_states(now)
