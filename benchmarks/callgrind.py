"""Counts each contestant's instructions: `python benchmarks/callgrind.py CONTEST [SIZE]`.

A count repeats to a few thousandths on a machine whose times move by a tenth.
"""

import ctypes
import gc
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
SWITCH = """
#include <valgrind/callgrind.h>
void count(int on) {
  if (on) { CALLGRIND_START_INSTRUMENTATION; }
  else { CALLGRIND_DUMP_STATS; CALLGRIND_STOP_INSTRUMENTATION; }
}
"""


def instructions(contest, *sizes):
    """Runs the contest in a new process, which callgrind watches only during the work."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "switch.c").write_text(SWITCH)
        subprocess.run(["cc", "-shared", "-fPIC", "-o", "switch", "switch.c"], cwd=name, check=True)
        valgrind = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no"]
        code = f"import callgrind; callgrind.take_turns({contest!r}, *{sizes})"
        steady = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}
        path = {"PYTHONPATH": os.pathsep.join(map(str, (HERE, HERE.parent / "tests")))}
        subprocess.run(
            [*valgrind, "--callgrind-out-file=turn", sys.executable, "-c", code],
            cwd=folder,
            env=os.environ | steady | path,
            check=True,
        )
        names = json.loads((folder / "names").read_text())
        return {name: total(folder / f"turn.{n}") for n, name in enumerate(names, start=1)}


def total(dump):
    (row,) = (row for row in dump.read_text().splitlines() if row.startswith("totals:"))
    return int(row.split()[1])


def take_turns(contest, *sizes):
    import contests

    switch = ctypes.PyDLL("./switch").count
    contestants = getattr(contests, contest)(*sizes)
    for context, prepare in contestants.values():  # Caches that all share are then warm for all.
        with context():
            prepare()()
    for context, prepare in contestants.values():
        with context():
            prepare()()
            work = prepare()
            gc.collect()
            gc.disable()
            switch(1)
            result = work()
            switch(0)
            gc.enable()
            del result
    Path("names").write_text(json.dumps(list(contestants)))


if __name__ == "__main__":
    counts = instructions(sys.argv[1], *map(int, sys.argv[2:]))
    for contestant, count in counts.items():
        print(f"{contestant:16} {count:15,} {count / next(iter(counts.values())):.4f}x")
