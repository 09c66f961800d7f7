"""Stacks of an exact depth, and models of an exact size."""

import atexit
import functools
import shutil
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import FunctionType

import torch
from jaxlib.xla_client import Traceback
from torch.utils._traceback import CapturedTraceback

import fastframes

CAPTURES = {
    "fastframes": fastframes.extract,
    "torch": CapturedTraceback.extract,
    "jaxlib": Traceback.get_traceback,
    "stdlib": traceback.extract_stack,
}
# jaxlib's own text has no source lines, so it goes through a real traceback.
FORMATS = {
    "fastframes": lambda: fastframes.extract().format(),
    "torch": lambda: CapturedTraceback.extract().format(),
    "jaxlib": lambda: traceback.format_tb(Traceback.get_traceback().as_python_traceback()),
    "stdlib": lambda: traceback.extract_stack().format(),
}

_FOLDER = Path(tempfile.mkdtemp())
atexit.register(shutil.rmtree, _FOLDER)


def from_file(name, source):
    """Run source that lies in a real file, and return its namespace."""
    path = _FOLDER / f"{name}.py"
    path.write_text(source)
    namespace = {"torch": torch, "__name__": name}
    exec(compile(source, str(path), "exec"), namespace)
    return namespace


@functools.cache
def _links():
    source = "def link0(leaf):\n    return leaf()\n"
    source += "".join(f"def link{n}(leaf):\n    return link{n - 1}(leaf)\n" for n in range(1, 600))
    return from_file("chain", source)


def chain(depth, *, new_code=False):
    """A function that calls its argument, through distinct functions, as frame number `depth`.

    The depth counts from the caller of `chain`, who must also be the one to call the result.
    """
    length = depth - len(fastframes.extract(1)) - 1
    if length < 1:
        raise ValueError(f"this thread is already deeper than {depth} frames")
    links = _links()
    if new_code:
        copies = {}
        for name in (f"link{n}" for n in range(length)):
            copies[name] = FunctionType(links[name].__code__.replace(), copies)
        links = copies
    return links[f"link{length - 1}"]


def on_short_stack(function, *args):
    """Pytest's own frames are more than the smallest depth, so measure on a new thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def seconds(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    elapsed = time.perf_counter() - start
    del result
    return elapsed


class Block(torch.nn.Module):
    """Six nodes."""

    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(4)
        self.up = torch.nn.Linear(4, 4)
        self.down = torch.nn.Linear(4, 4)

    def forward(self, x):
        hidden = self.up(self.norm(x))
        hidden = torch.relu(hidden)
        return x + self.down(hidden) * 0.5


class Tower(torch.nn.Module):
    def __init__(self, nodes):
        super().__init__()
        self.blocks = torch.nn.ModuleList(Block() for _ in range(nodes // 6))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


class Attention(torch.nn.Module):
    """A transformer's block, so small that the overhead of each operation is most of its time."""

    def __init__(self):
        super().__init__()
        self.norm = torch.nn.LayerNorm(64)
        self.mix, self.join = torch.nn.Linear(64, 3 * 64), torch.nn.Linear(64, 64)
        self.up, self.down = torch.nn.Linear(64, 128), torch.nn.Linear(128, 64)

    def forward(self, x):
        heads = self.mix(self.norm(x)).unflatten(-1, (4, 48)).transpose(1, 2)
        query, key, value = heads.chunk(3, -1)
        weights = (query @ key.mT / 4).softmax(-1)
        x = x + self.join((weights @ value).transpose(1, 2).flatten(2))
        return x + self.down(self.up(self.norm(x)).relu())


def long_function(lines):
    """New code with one node on each line, so that no stack repeats."""
    body = "".join(f"    x = x + {n}\n" for n in range(lines))
    return from_file(f"long{lines}", f"def function(x):\n{body}    return x\n")["function"]
