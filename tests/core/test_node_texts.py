"""Nodes of one stack share one text, which leads back to that stack."""

from fastframes import Stack, _core

LINES = 5000  # More than the table holds before it looks for unused texts.


def text_here():
    return _core.node_text(Stack._capture_without_code(1)[-2:])


def function_of_many_lines(label):
    source = "def function(keep):\n" + "    keep(label())\n" * LINES
    namespace = {"label": label}
    exec(compile(source, "<many lines>", "exec"), namespace)
    return namespace["function"]


def texts_of(function):
    texts = []
    function(texts.append)
    return texts


def test_texts_in_use_outlive_the_unused_ones_between_them():
    function = function_of_many_lines(text_here)
    runs = []
    for _ in range(3):
        runs.append(texts_of(function)[::7])
        texts_of(function_of_many_lines(text_here))
    assert all(first is later for run in runs for first, later in zip(runs[0], run, strict=True))
    lines = [_core.stack_for_node_text(text)[-1].lineno for text in runs[0]]
    assert lines == list(range(2, LINES + 2, 7))
