"""Bytes in use, as glibc counts them: `tracemalloc` cannot see what C++ allocates."""

import contextlib
import ctypes
import gc

import torch.fx

import fastframes
import fastframes.torch as fft
from workloads import CAPTURES, chain, from_file

FIELDS = [
    "arena",
    "ordblks",
    "smblks",
    "hblks",
    "hblkhd",
    "usmblks",
    "fsmblks",
    "uordblks",
    "fordblks",
    "keepcost",
]


class MallocInfo(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in FIELDS)


def bytes_in_use():
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    info = mallinfo()
    return info.uordblks + info.hblkhd


def held(name, depth, count, distinct):
    """Bytes for each capture, with its slot in the list."""
    source = "".join(f"def leaf{n}():\n    return capture()\n" for n in range(distinct))
    namespace = from_file("leaves", source)
    namespace["capture"] = CAPTURES[name]
    leaves = [namespace[f"leaf{n}"] for n in range(distinct)]
    descend = chain(depth)
    descend(leaves[0])
    before = bytes_in_use()
    captures = [None] * count
    for index in range(count):
        captures[index] = descend(leaves[index % distinct])
    return (bytes_in_use() - before) / count


def traced(name, make_root, nodes):
    """Bytes for each node of an FX graph, with all that tracing it left behind."""

    def trace(root):
        tracer = torch.fx.Tracer()
        tracer.record_stack_traces = name != "no stacks"
        return tracer.trace(root)

    with fft.enabled() if name == "fastframes" else contextlib.nullcontext():
        trace(make_root(12))
        root = make_root(nodes)
        before = bytes_in_use()
        graph = trace(root)
        return (bytes_in_use() - before) / len(graph.nodes)


def after_churn(count):
    """Bytes in use after capturing, filtering and formatting `count` short-lived code objects."""
    code = compile("extract()", __file__, "eval")
    for number in range(count):
        eval(code.replace(co_firstlineno=number % 30 + 1), vars(fastframes)).filter().format()
    return bytes_in_use()
