"""Keeps what it takes to run a call of a compiled graph again, leaving no trace in the program."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule

from ..._core import Stack, Wrapper, enter_scope
from .._autograd.places import Place, place_of_graph_call
from .._internals import autograd, backward_graph, compiled_calls
from .here import Rerun
from .tracker import tensors_in


class Graph(NamedTuple):
    """One of Dynamo's graphs, and what its backend has made of it."""

    module: GraphModule
    compiled: Callable[..., Any]
    written: tuple[int, ...]  # The positions of the inputs that it may change.
    can_rerun: bool  # Not if it talks to other processes.
    is_torchs_own: bool  # Whether it runs no code of the user's.


class Gradient(NamedTuple):
    """What a backward got for one of the graph's outputs, or for the tensor that it views."""

    output: int
    is_for_base: bool
    value: torch.Tensor


class Call:
    def __init__(self, graph: Graph, args: Sequence[Any], captured: Stack) -> None:
        self.graph, self._captured = graph, captured
        self._takes_gradient = [_is_tensor(each) and each.requires_grad for each in args]
        # Detached, or a backward's function would keep itself alive through them.
        self.inputs = [each.detach() if _is_tensor(each) else each for each in args]
        for index in graph.written:
            self.inputs[index] = _copy(self.inputs[index])
        self._versions = self._versions_now()
        self._had_grad = torch.is_grad_enabled()
        self._devices = {torch.device("cpu"), *(each.device for each in tensors_in(args))}
        self._random = _random_states(self._devices)
        self._autocasts = {
            kind: (torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind))
            for kind in {device.type for device in self._devices}
            if torch.amp.is_autocast_available(kind)
        }
        self._first_number = autograd.next_sequence_number()
        self.drew_at_random = False

    @property
    def place(self) -> Place:
        return place_of_graph_call(self._captured)

    def has_ended(self) -> None:
        now = _random_states(self._devices)
        self.drew_at_random = any(now[key].tolist() != self._random[key].tolist() for key in now)

    def has_made(self, function: backward_graph.Function) -> bool:
        return backward_graph.number_of(function) >= self._first_number

    def is_intact(self) -> bool:
        return self._versions == self._versions_now()

    def keep_copies(self) -> None:
        """Makes it safe from later changes to its inputs."""
        self.inputs = list(map(_copy, self.inputs))
        self._versions = self._versions_now()

    def rerun(self, function: Callable[..., Any], gradients: list[Gradient] | None) -> list[Any]:
        """Gives the outputs and the written inputs. With `gradients`, gives each input's."""
        scope = Rerun(self.place, __file__)
        run = Wrapper(self._run, print, before=lambda *args: enter_scope(scope))
        with (
            _random_as(self._random),
            compiled_calls.without_saving_hooks(),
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
            for kind, (dtype, is_on) in self._autocasts.items():
                stack.enter_context(torch.autocast(kind, dtype, is_on, cache_enabled=False))
            outputs: Sequence[Any] = function(*copies)
        if gradients is None:
            return [*outputs, *(copies[index] for index in self.graph.written)]
        roots = [
            compiled_calls.base_of(outputs[each.output])
            if each.is_for_base
            else outputs[each.output]
            for each in gradients
        ]
        values = [each.value for each in gradients]
        found = torch.autograd.grad(roots, list(leaves.values()), values, allow_unused=True)
        return list(map(dict(zip(leaves, found, strict=True)).get, range(len(copies))))

    def _versions_now(self) -> list[int | None]:
        return list(map(autograd.version_of, tensors_in(self.inputs)))


def _is_tensor(value: object) -> bool:
    return issubclass(type(value), torch.Tensor)


def _copy(value: Any) -> Any:
    """Copies a tensor with its strides, since a graph may depend on them."""
    if not _is_tensor(value):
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
