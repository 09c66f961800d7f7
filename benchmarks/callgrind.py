"""Counts each contestant's instructions: `python benchmarks/callgrind.py CONTEST [SIZE]`.

A count repeats to a few thousandths on a machine whose times move by a tenth.
"""

import collections
import ctypes
import gc
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Means of several turns. In these, one would pay for all of some rare work or for none of it,
# such as freeing the unused texts of nodes.
TURNS = {"fx_long_function": 4, "fx_blocks": 4, "anomaly_step": 4}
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
        counts = collections.Counter()
        for number, contestant in enumerate(names, start=1):
            counts[contestant] += total(folder / f"turn.{number}") // names.count(contestant)
        return dict(counts)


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
    names = []
    for name, (context, prepare) in contestants.items():
        with context():
            prepare()()
            for _ in range(TURNS.get(contest, 1)):
                work = prepare()
                gc.collect()
                gc.disable()
                switch(1)
                result = work()
                switch(0)
                gc.enable()
                del result
                names.append(name)
    Path("names").write_text(json.dumps(names))


if __name__ == "__main__":
    counts = instructions(sys.argv[1], *map(int, sys.argv[2:]))
    for contestant, count in counts.items():
        print(f"{contestant:16} {count:15,} {count / next(iter(counts.values())):.4f}x")
