import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastframes import Frame, Stack

TEXT = """\
  File "C:\\Users\\a b\\train.py", line 3, in <module>
    net(x)
  File "/srv/model.py", line 12, in forward
    return x + 1
           ~~^~~
"""
PLACES = [
    ("C:\\Users\\a b\\train.py", 3, "<module>", "net(x)"),
    ("/srv/model.py", 12, "forward", "return x + 1"),
]


def places(stack):
    return [(frame.filename, frame.lineno, frame.name, frame.line) for frame in stack]


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.strip(),
        TEXT.replace("\n", "\r\n"),
        "\n".join(line[2:] for line in TEXT.split("\n")),
        "\n".join("    " + line for line in TEXT.split("\n")),
        f"Traceback (most recent call last):\n{TEXT}ValueError: two\n  lines",
    ],
)
def test_spellings_of_one_stack(text):
    assert places(Stack.parse(text)) == PLACES


def test_of_chained_tracebacks_the_last_counts():
    try:
        try:
            {}["key"]
        except KeyError as error:
            raise ValueError from error
    except ValueError:
        text = traceback.format_exc()
    assert [frame.line for frame in Stack.parse(text)] == ["raise ValueError from error"]


def test_repeat_markers_are_expanded():
    stack = Stack.parse(TEXT + "  [Previous line repeated 7 more times]\n" + TEXT)
    assert places(stack) == [PLACES[0], *[PLACES[1]] * 8, *PLACES]


def test_no_file_is_read_for_a_frame_without_source():
    assert Stack.parse(f'File "{__file__}", line 1, in f')[0].line == ""


def test_blank_text_is_an_empty_stack():
    assert Stack.parse(" \n") == Stack()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hello", "no 'File"),
        ('File "a.py", line x, in f', "line 1"),
        ('File "a.py", line 99999999999999999999, in f', "expected"),
        ("[Previous line repeated 2 more times]", "no frame to repeat"),
        (TEXT + "junk\n" + TEXT, "line 7.*between"),
        (TEXT + f"  [Previous line repeated {'9' * 5000} more times]", "1,000,000"),
        (TEXT + "  [Previous line repeated 600000 more times]\n" * 2, "1,000,000"),
        ('File "' + '", line 1x' * 300_000, "expected"),
    ],
    ids=range(8),
)
def test_junk_gets_a_short_clear_error(text, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        Stack.parse(text)
    assert len(str(caught.value)) < 300


def test_bytes_are_refused():
    with pytest.raises(TypeError, match="bytes"):
        Stack.parse(TEXT.encode())


one_line = st.text(st.characters(exclude_characters="\n"), max_size=20)
frames = st.builds(
    Frame,
    filename=one_line,
    lineno=st.none() | st.integers(0, 10**8),
    name=st.sampled_from(["f", "<lambda>", "größe"]),
    line=one_line
    | st.sampled_from(['File "x", line 1, in y', "Traceback (most recent call last):"]),
)


@given(st.lists(st.tuples(frames, st.integers(1, 6)), max_size=6))
def test_any_stack_survives_text(runs):
    stack = Stack(frame for frame, count in runs for _ in range(count))
    for text in (str(stack), str(stack).strip()):
        assert Stack.parse(text) == stack
        assert Stack.parse(text).format() == stack.format()


@given(st.lists(st.sampled_from(TEXT.split("\n")) | st.text(max_size=30)).map("\n".join))
def test_any_text_parses_or_raises_value_error(text):
    try:
        stack = Stack.parse(text)
    except ValueError:
        return
    assert len(stack) <= text.count('File "')
