import gc
import statistics

import pytest


@pytest.fixture
def race(benchmark):
    """Runs contestants in turn, round after round, so that the machine's noise hits all alike.

    Each returns its own cost. The first is the baseline, and the ratios to it are medians of the
    ratios within a round.
    """

    def run(contestants, rounds, unit="s"):
        costs = {name: [] for name in contestants}
        order = list(contestants)

        def one_round():
            order.append(order.pop(0))
            for name in order:
                gc.collect()
                gc.disable()
                try:
                    costs[name].append(contestants[name]())
                finally:
                    gc.enable()

        gc.collect()
        gc.freeze()  # Collecting between turns then passes over torch's own objects.
        warmup = int(rounds > 1)
        benchmark.pedantic(one_round, rounds=rounds, warmup_rounds=warmup)
        measured = {name: values[warmup:] for name, values in costs.items()}
        baseline = next(iter(measured.values()))
        benchmark.extra_info.update(
            unit=unit,
            costs={name: statistics.median(values) for name, values in measured.items()},
            ratios={
                name: statistics.median(a / b for a, b in zip(values, baseline, strict=True))
                for name, values in measured.items()
            },
        )

    return run
