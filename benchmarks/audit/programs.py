"""Writes a seeded program, and notes what each of its lines can make."""

import importlib.util
import random
import re
import sys
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import sympy
import torch

from .lanes import LANES, MODE_SWITCHES, UNARY

_HEADER = """
import torch
from torch import nn
from torch._higher_order_ops import while_loop
from torch.utils.checkpoint import checkpoint
"""


@dataclass
class Truth:
    """The lines of one lane, each with the operators and constants that are its own."""

    name: str
    lines: dict[int, set[str]] = field(default_factory=dict)
    callers: dict[int, set[str]] = field(default_factory=dict)
    # The lines of the functions that the lane defines, each with the lane's line that calls it.
    called_from: dict[int, int] = field(default_factory=dict)

    def way_to(self, line: int) -> list[int]:
        """The lines of the whole stack that ends at `line`, outermost first."""
        callers = sorted(self.callers, reverse=True)  # A callee is written before its caller.
        if line in callers:
            return callers[: callers.index(line) + 1]
        return [*callers, *filter(None, [self.called_from.get(line)]), line]

    def claims(self, clues: set[str]) -> set[int]:
        return {line for line, own in (self.lines | self.callers).items() if own & clues}

    def lines_for(self, clues: set[str]) -> set[int]:
        """An operator that no line claims, such as a derivative's `mul`, may come from any."""
        return self.claims(clues) or set(self.lines)


@dataclass
class Program:
    path: Path
    # By the number of rows of the lane's input: a prime that no other tensor's size holds.
    truths: dict[int, Truth]

    def model(self) -> torch.nn.Module:
        spec = importlib.util.spec_from_file_location(self.path.stem, self.path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module.Net()

    def moved(self) -> "Program":
        path = self.path.with_stem(f"{self.path.stem}_moved")
        path.write_text("\n\n\n" + self.path.read_text())
        return Program(path, {})

    def inputs(self) -> tuple[torch.Tensor, ...]:
        return tuple(torch.randn(rows, 4) for rows in self.truths)


class _Writer:
    def __init__(self) -> None:
        self.rows: list[str] = []

    def write(self, text: str, depth: int = 0, truth: Truth | None = None) -> None:
        for row in textwrap.dedent(text).strip("\n ").splitlines():
            code, _, own = row.partition("  # ")
            self.rows.append("    " * depth + code)
            if truth:
                truth.lines[len(self.rows)] = set(own.split())

    def write_call(self, text: str, depth: int, truth: Truth) -> None:
        self.write(text, depth)
        truth.callers[len(self.rows)] = {"part"} if "self.part" in text else set()


def generate(seed: int, folder: Path, able: Collection[str], size: int = 5) -> Iterator[Program]:
    """Programs of `size` lanes that hold, between them, each lane that a stage is `able` to run."""
    chance = random.Random(seed)
    names = [name for name, lane in LANES.items() if not lane.needs or lane.needs in able]
    chance.shuffle(names)
    for start in range(0, len(names), size):
        yield write(names[start : start + size], chance, folder / f"audit_{seed}_{start}.py")


def write(names: list[str], chance: random.Random, path: Path) -> Program:
    primes = chance.sample(list(sympy.primerange(101, 400)), len(names))
    truths = {rows: Truth(name) for rows, name in zip(primes, names, strict=True)}
    out = _Writer()
    out.write(_HEADER)
    layers, bodies = ["super().__init__()"], []
    for number, truth in enumerate(truths.values()):
        lines, definitions, own_layers = _filled(truth.name, number, chance)
        out.write(definitions, truth=truth)
        place = chance.choice(["inline", "helper", "module", "helper of a module"])
        call = f"r{number} = helper{number}(self, x{number})"
        if "helper" in place:
            out.write(f"def helper{number}(self, x):")
            out.write(lines, 1, truth)
            out.write("return r", 1)
        if "module" in place:
            out.write(f"class Part{number}(nn.Module):\n    def __init__(self):")
            out.write(f"super().__init__()\n{own_layers}", 2)
            out.write("def forward(self, x):", 1)
            if "helper" in place:
                out.write_call(f"r = helper{number}(self, x)", 2, truth)
            else:
                out.write(lines, 2, truth)
            out.write("return r", 2)
            own_layers = f"self.part{number} = Part{number}()"
            call = f"r{number} = self.part{number}(x{number})"
        layers += filter(None, [own_layers])
        inline = re.sub(r"\b([xr])\b", rf"\g<1>{number}", lines)
        bodies.append((truth, inline if place == "inline" else None, call))

    numbers = range(len(names))
    out.write("class Net(nn.Module):\n    def __init__(self):")
    out.write("\n".join(layers), 2)
    out.write(f"def forward(self, {', '.join(f'x{n}' for n in numbers)}):", 1)
    for truth, inline, call in bodies:
        if inline:
            out.write(inline, 2, truth)
        else:
            out.write_call(call, 2, truth)
    out.write(f"return ({''.join(f'r{n}, ' for n in numbers)})", 2)
    path.write_text("\n".join(out.rows) + "\n")
    for number, truth in enumerate(truths.values()):
        _link_definitions(truth, number, out.rows)
    return Program(path, truths)


def _link_definitions(truth: Truth, number: int, rows: list[str]) -> None:
    """A lane's definitions stand before its own lines, of which just one names any."""
    names = re.findall(r"^ {8}(?:def|class) (\w+)@", LANES[truth.name].definitions, re.MULTILINE)
    size = len(LANES[truth.name].definitions.strip().splitlines())
    defined, own = sorted(truth.lines)[:size], sorted(truth.lines)[size:]
    for line in own:
        if names and f"{names[0]}{number}" in rows[line - 1]:
            truth.called_from = dict.fromkeys(defined, line)


def _filled(name: str, number: int, chance: random.Random) -> list[str]:
    functions = dict(zip("fgh", chance.sample(list(UNARY), 3), strict=True))
    fields = functions | {key.upper(): UNARY[function] for key, function in functions.items()}
    return [
        re.sub(r"(?<=\w)@", str(number), text.format(**fields, **MODE_SWITCHES))
        for text in LANES[name][:3]
    ]
