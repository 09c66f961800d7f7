"""What a profile charges: each of the user's stacks, in one phase and for some layers."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from ..._core import Stack
from .._layers.graphs import Binding
from .._layers.names import Layer

Stacks = tuple[Stack, ...]  # Several for a fused kernel. Empty if no line of the user's is known.


@dataclass
class Tally:
    calls: int = 0
    nanoseconds: float = 0
    device_nanoseconds: int = 0


@dataclass(eq=False)
class Account:
    """The key under which amounts are kept. Its phase is "forward" or "backward"."""

    phase: str
    stacks: Stacks
    thread: str
    layers: tuple[Layer, ...]  # Several for a fused kernel.
    activity: str  # One of `ACTIVITIES`.
    binding: Binding | None  # For the call of a graph, whose backward graph will need it.
    makes_nodes: bool = False  # Whether autograd has recorded any of its operations.
    nanoseconds_elsewhere: float = 0  # On another thread than the owner, and so in no step.
    # By name. The timeline counts each generated kernel, and Kineto a sample of the operators.
    kernels: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    operators: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    # By `Statement.launch`, which tells apart the calls of kernels that share a name.
    launches: dict[Hashable, Tally] = field(default_factory=lambda: defaultdict(Tally))

    def charge_kernel(self, name: str, launch: Hashable, nanoseconds: float, calls: int) -> None:
        tallies = ([self.kernels[name]] if name else []) + (
            [self.launches[launch]] if launch else []
        )
        for tally in tallies:
            tally.calls += calls
            tally.nanoseconds += nanoseconds
