"""Bytes in use, as glibc counts them: `tracemalloc` cannot see what C++ allocates."""

import ctypes
import gc

import fastframes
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


def after_churn(count):
    """Bytes in use after capturing, filtering and formatting `count` short-lived code objects."""
    code = compile("extract()", __file__, "eval")
    for number in range(count):
        eval(code.replace(co_firstlineno=number % 30 + 1), vars(fastframes)).filter().format()
    return bytes_in_use()
