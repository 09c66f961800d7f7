"""The captures that plain torch makes in real work: how deep they are, and which it keeps.

`python benchmarks/real_captures.py SCRIPT [ARG ...]` prints that for any program.
"""

import contextlib
import runpy
import statistics
import sys
import time
from unittest import mock

from torch.utils._traceback import CapturedTraceback

import fastframes

TORCHS = CapturedTraceback.extract


@contextlib.contextmanager
def at_each_capture(extract):
    with mock.patch.object(CapturedTraceback, "extract", staticmethod(extract)):
        yield


class Survey:
    def __init__(self, work):
        made = []

        def extract(*, skip=0, **options):
            made.append((fastframes.extract(1), TORCHS(skip=skip + 1, **options)))
            return made[-1][1]

        with at_each_capture(extract):
            result = work()
        self.depths = sorted(len(stack) for stack, _ in made)
        self.distinct = len({id(stack) for stack, _ in made})
        held = [each[0] for each in made if sys.getrefcount(each[1]) > 2]
        self.held, self.keeping_calls = len(held), {stack[-1].name for stack in held}
        del result

    def __str__(self):
        tenths = statistics.quantiles(self.depths, n=10)
        return (
            f"{len(self.depths):,} captures of {self.distinct:,} stacks, {self.held:,} held to the "
            f"end; median depth {tenths[4]:.0f}, nine in ten up to {tenths[8]:.0f}, "
            f"deepest {self.depths[-1]}"
        )

    def seconds_for_each(self, capture, work):
        """Takes `capture` wherever torch captures, on cold caches, and keeps it if torch does."""
        times, held, clock = [], [], time.perf_counter

        def extract(*, skip=0, **options):
            is_kept = sys._getframe(1).f_code.co_name in self.keeping_calls
            keep = held.append if is_kept else id
            clock()
            start = clock()
            keep(capture())
            times.append(clock() - start)
            return TORCHS(skip=skip + 1, **options)

        with at_each_capture(extract):
            work()
        return statistics.mean(times)


if __name__ == "__main__":
    sys.argv.pop(0)
    print(Survey(lambda: runpy.run_path(sys.argv[0], run_name="__main__")))
