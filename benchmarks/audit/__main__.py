"""`python -m benchmarks.audit`: print the table of right, missing and wrong lines."""

import argparse
import collections
import sys
import tempfile
from pathlib import Path

import fastframes.torch as fft

from .judge import Verdict
from .readers import PLAIN_TORCH
from .run import AUDITS, audit


def cell(verdicts: list[Verdict], kind: str) -> str:
    counts = collections.Counter(v.outcome for v in verdicts if v.kind == kind)
    outcomes = ("right", "caller", "none", "wrong")
    return " / ".join(f"{counts[key]:,}" for key in outcomes) if counts else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="how many (default: 3)")
    parser.add_argument("stages", nargs="*", default=AUDITS, help="as in the table (default: all)")
    options = parser.parse_args()

    print("| stage | nodes, torch | nodes, fastframes | guards, torch | guards, fastframes |")
    print("| --- " * 5 + "|")
    found: list[Verdict] = []
    for stage in options.stages:
        with tempfile.TemporaryDirectory() as folder:
            seeds = range(options.seeds * AUDITS[stage].in_plain_torch)
            plain = audit(stage, seeds, Path(folder), reader=PLAIN_TORCH)
        with tempfile.TemporaryDirectory() as folder, fft.enabled():
            ours = audit(stage, range(options.seeds), Path(folder))
        cells = [cell(verdicts, kind) for kind in ("node", "guard") for verdicts in (plain, ours)]
        print(f"| {stage} | {' | '.join(cells)} |", flush=True)
        found += ours

    print(f"\nThe truth is a single line for {sum(v.is_pinned for v in found) / len(found):.0%}.")
    for verdict in found:
        if verdict.outcome != "right" or not verdict.is_whole:
            flaw = "callers missing" if verdict.outcome == "right" else verdict.outcome
            print(f"{flaw}: {verdict.kind} {verdict.about}")
    return int(not all(verdict.is_whole and verdict.outcome != "caller" for verdict in found))


if __name__ == "__main__":
    sys.exit(main())
