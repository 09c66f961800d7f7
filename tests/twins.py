"""Seeded programs whose arguments change between calls, and log each look at them."""

import collections
import gc
import importlib.util
import random
import sys
import textwrap

import torch

_HEADER = '''
import collections, enum
import torch

LOG = []

def log(what):
    if not torch.compiler.is_dynamo_compiling():
        LOG.append(what)

class Watched(type):
    def __repr__(cls):
        log("repr of a class")
        return "Watched"

    def __eq__(cls, other):
        log("== of a class")
        return cls is other

    __hash__ = type.__hash__

class Spy(metaclass=Watched):
    def __init__(self, n):
        self.n = n

    @property
    def doubled(self):
        log("property")
        return self.n * 2

    def __getattr__(self, name):
        log(name)
        raise AttributeError(name)

    def __len__(self):
        log("len")
        return self.n

    def __getitem__(self, key):
        log("getitem")
        return self.n

    def __eq__(self, other):
        log("==")
        return self is other

    def __hash__(self):
        log("hash")
        return hash("a")

    def __repr__(self):
        log("repr")
        return "Spy"

class Nosy:
    def __init__(self, n):
        self.n = n

    def __getattribute__(self, name):
        log(name)
        return object.__getattribute__(self, name)

class Computed:
    """It has as a property what the others store."""
    @property
    def n(self):
        log("computed")
        return 5

class SpyDict(dict):
    def __missing__(self, key):
        log("missing")
        self[key] = 0
        return 0

class SpyList(list):
    def __len__(self):
        log("len of a list")
        return list.__len__(self)

    def __getitem__(self, index):
        log("item of a list")
        return list.__getitem__(self, index)

class Level(enum.IntEnum):
    LOW, HIGH = 1, 2

    def __repr__(self):
        log("repr of a number")
        return "Level"

class SpyTensor(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        log(getattr(function, "__name__", ""))
        return super().__torch_function__(function, types, args, kwargs or {})

class SpyError(Exception):
    def __getattr__(self, name):
        log(name)
        raise AttributeError(name)

    def __str__(self):
        log("str of an error")
        return "SpyError"

def fail():
    raise SpyError

Pair = collections.namedtuple("Pair", "n other")

def cyclic():
    items = []
    items.append(items)
    return items
'''

# By family: how to make a value from a number `n`, and statements that use such a value `v`.
FAMILIES = {
    "list, tuple": (
        ["[1] * n", "(2,) * n", "SpyList([1] * n)", "[Spy(n)]", "cyclic()", "[torch.ones(n)]"],
        ["x = x + len(v)", "x = x * 2 if isinstance(v[0], int) else x", "x = x + 1"],
    ),
    "dict": (
        ["{'a': n}", "{'b': n}", "SpyDict(a=n)", "SpyDict(b=n)", "{Spy(1): 1, 'a': n}",
         "collections.defaultdict(int, a=n)", "collections.defaultdict(int, b=n)"],
        ["x = x * v['a'] if 'a' in v else x + 1", "x = x + len(v)"],
    ),
    "Spy, Nosy, Computed, Pair": (
        ["Spy(n)", "Nosy(n)", "Computed()", "Pair(n, None)"],
        ["x = x * v.n", "x = x + (v.doubled if isinstance(v, Spy) else 1)"],
    ),
    "int, float": (["n", "n / 2", "Level(min(n, 2))", "n > 1"], ["x = x * v", "x = x + (v > 1)"]),
    "torch.Tensor": (
        ["torch.ones(n)", "torch.ones(n, n).double()", "torch.ones(n).as_subclass(SpyTensor)"],
        ["x = x + v.sum()", "x = x * v.shape[0]"],
    ),
    "type": (["type('Short', (), {'n': n})"], ["x = x * v.n"]),
    "SpyError": (["SpyError(n)"], ["fail()"]),
}  # fmt: skip
_UNUSED = ["None", "'text' * n", "[[0] * 100] * 100 if n > 2 else None"]


class Program:
    """A function of a tensor and of two values, and the source of the values for each call."""

    def __init__(self, seed, folder, calls=6):
        chance = random.Random(seed)
        # Each family comes first in turn, so that a few seeds cover them all.
        families = [list(FAMILIES)[seed % len(FAMILIES)], chance.choice(list(FAMILIES))]
        body = []
        for name, own in zip("ab", families, strict=True):
            body.append(f"v = {name}")
            for family in dict.fromkeys([own, chance.choice(list(FAMILIES))]):
                use = chance.choice(FAMILIES[family][1])
                body.append(f"if isinstance(v, ({family})):\n    {use}")
            if chance.random() < 0.3:
                body.append(f"torch._dynamo.graph_break(msg='after {name}')")
        self.path = folder / f"twin_{seed}.py"
        self.path.write_text(
            f"{_HEADER}\nclass Net(torch.nn.Module):\n    def forward(self, x, a, b):\n"
            + textwrap.indent("\n".join([*body, "return x.sin()"]), " " * 8)
        )

        def value(own):
            makers = FAMILIES[own if chance.random() < 0.7 else chance.choice(list(FAMILIES))][0]
            return chance.choice(makers if chance.random() < 0.9 else _UNUSED), chance.randint(1, 3)

        self.calls = [[value(own) for own in families] for _ in range(calls)]

    def run(self, prepare):
        """All that the program can observe, if its calls go to `prepare(model)`."""
        spec = importlib.util.spec_from_file_location(self.path.stem, self.path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        function, seen = prepare(module.Net()), []
        for call in self.calls:
            values = [eval(source, vars(module) | {"n": n}) for source, n in call]
            try:
                result = function(torch.ones(2), *values)
            except Exception as error:
                result = type(error).__name__
            log = list(module.LOG)
            seen.append((call, log, _contents(result), list(map(_contents, values))))
            if any(isinstance(value, type) for value in values):
                del values, result
                gc.collect()  # So that a guard on the class finds it gone.
            module.LOG.clear()
        return seen


def _contents(value, depth=0):
    if isinstance(value, torch.Tensor):
        return value.tolist()
    if depth < 2 and isinstance(value, dict):
        return [_contents(item, depth + 1) for item in value.items()]
    if depth < 2 and isinstance(value, collections.abc.Sequence) and not isinstance(value, str):
        return [_contents(item, depth + 1) for item in value]
    return value if type(value) in (int, float, str, bool) else type(value).__name__
