"""`python -m benchmarks [--chart FILE] [pytest options]`: run the suite, and print the ratios."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
UNITS = {"s": [(1e-6, 1e-9, "ns"), (1e-3, 1e-6, "µs"), (1, 1e-3, "ms")]}

# Each bar is (label, benchmark, contestant).
SPEEDUPS = [
    ("capture, against torch", "test_capture[repeated-50]", "torch"),
    ("capture, against jaxlib", "test_capture[repeated-50]", "jaxlib"),
    ("the same at depth 200", "test_capture[repeated-200]", "jaxlib"),
    ("and format, seen before, against torch", "test_format[50]", "torch"),
    ("and format, never seen, against torch", "test_format_never_seen[50]", "torch"),
]
OVERHEADS = [
    ("FX trace, torch's stacks", "test_time[fx_blocks-1500]", "torch"),
    ("FX trace, fastframes", "test_time[fx_blocks-1500]", "fastframes"),
    ("export, torch's stacks", "test_time[export_llama]", "torch"),
    ("export, fastframes", "test_time[export_llama]", "fastframes"),
]


def amount(value: float, unit: str) -> str:
    for limit, scale, name in UNITS.get(unit, ()):
        if value < limit:
            return f"{value / scale:.3g} {name}"
    return f"{value:.3g} s" if unit == "s" else f"{value:,.0f} {unit}"


def print_ratios(results: dict[str, dict]) -> None:
    print("\nEach contestant's cost, and its ratio to the first one's:")
    for name, result in results.items():
        cells = (
            f"{who} {amount(cost, result['unit'])}" + f" ({result['ratios'][who]:.4g}x)" * (i > 0)
            for i, (who, cost) in enumerate(result["costs"].items())
        )
        print(f"{name.removeprefix('test_'):34} {', '.join(cells)}")


def draw_chart(results: dict[str, dict], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.6), layout="constrained")
    panels = [
        (SPEEDUPS, "How many times faster fastframes is, at depth 50", "log"),
        (OVERHEADS, "Time, over that with no stacks", "linear"),
    ]
    for axes, (bars, title, scale) in zip(figure.subplots(2), panels, strict=True):
        bars = [bar for bar in reversed(bars) if bar[1] in results]
        ratios = [results[benchmark]["ratios"][who] for _, benchmark, who in bars]
        colours = ["#9aa3af" if "torch's" in label else "#1458c4" for label, *_ in bars]
        axes.bar_label(axes.barh([bar[0] for bar in bars], ratios, color=colours), fmt=" %.3gx")
        axes.set_title(title, loc="left")
        axes.set_xscale(scale)
        axes.set_xlim(
            1 if scale == "log" else 0, max(ratios, default=1) * (2 if scale == "log" else 1.15)
        )
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path, default=Path("build/benchmarks.png"))
    options, pytest_options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "results.json")
        command = [sys.executable, "-m", "pytest", str(HERE), "-q", "--benchmark-quiet"]
        command += ["-p", "no:logging"]  # Capturing logs would switch torch's structured ones on.
        status = subprocess.call([*command, f"--benchmark-json={saved}", *pytest_options])
        if not saved.exists() or not saved.stat().st_size:
            return status or 1
        benchmarks = json.loads(saved.read_text())["benchmarks"]
    results = {each["name"]: each["extra_info"] for each in benchmarks if each["extra_info"]}
    print_ratios(results)
    options.chart.parent.mkdir(parents=True, exist_ok=True)
    draw_chart(results, options.chart)
    print(f"The chart is in {options.chart}")
    return status


if __name__ == "__main__":
    sys.exit(main())
