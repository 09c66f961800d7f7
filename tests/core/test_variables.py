import sys

import pytest

from fastframes import _core

pytestmark = pytest.mark.skipif(
    sys.version_info >= (3, 13) or not _core.HAS_INTERPRETER_WALKER,
    reason="only the interpreter's own frames before 3.13 are read",
)


def test_it_reads_what_f_locals_has():
    free = "free"

    def function(plain, shared, *rest):
        cell, gone, own_cell = "cell", "gone", (lambda: free).__closure__[0]
        del gone

        def inner():
            return shared, cell, free, late

        read, expected = _core.variables_of(sys._getframe()), dict(sys._getframe().f_locals)
        late = own_cell
        return read, expected

    read, expected = function("plain", "shared")
    assert read == expected
    assert set(read) == {"plain", "shared", "rest", "cell", "own_cell", "free", "inner"}


def test_a_frame_that_has_ended_has_its_variables_until_it_is_cleared():
    def function(kept):
        return sys._getframe()

    frame = function(1)
    assert _core.variables_of(frame) == {"kept": 1}
    frame.clear()
    assert _core.variables_of(frame) == {}


def test_only_a_frame_is_read():
    with pytest.raises(TypeError, match="expected a frame"):
        _core.variables_of(None)
