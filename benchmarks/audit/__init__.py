"""Counts right, missing and wrong lines on generated programs. See docs/benchmarks.md."""
