import re
import textwrap

import pytest

from support import python

MODELS = """
import pytest, torch

def breaks(x):
    x = x + 1
    print(end="")
    return x * 2

def run(function=breaks):
    torch.compile(function, backend="eager")(torch.ones(2))
"""


@pytest.fixture
def run_tests(tmp_path):
    """Gives each test's outcome, and all that pytest printed."""

    def run(code, *options, prelude=MODELS):
        (tmp_path / "test_it.py").write_text(prelude + textwrap.dedent(code))
        output = python("-m", "pytest", "-rA", "--strict-markers", *options, cwd=tmp_path).stdout
        found = re.findall(
            r"^(PASSED|FAILED|ERROR|XFAIL) test_it.py::(?:\w+::)?test_(\w+)", output, re.M
        )
        return {name: outcome.lower() for outcome, name in found}, output

    return run


@pytest.mark.parametrize("options", [(), ("-n", "2"), ("--fastframes",)], ids=str)
@pytest.mark.slow_but_for(1)
def test_identical_tests_get_the_same_verdict(run_tests, options):
    code = """
        def test_unmarked():
            run()

        @pytest.mark.fastframes(graph_breaks=0)
        def test_first():
            run()

        @pytest.mark.fastframes(graph_breaks=0)
        def test_second():
            run()

        @pytest.mark.fastframes(graph_breaks=1, recompiles=0)
        def test_within_its_limits():
            run()
    """
    outcomes, output = run_tests(code, *options)
    assert outcomes == {
        "unmarked": "passed",
        "first": "failed",
        "second": "failed",
        "within_its_limits": "passed",
    }
    assert output.count('test_it.py:6  print(end="")\n      Failed to trace builtin') >= 2


@pytest.mark.slow(in_ci=True)
def test_what_a_marker_covers(run_tests):
    code = """
        import unittest

        pytestmark = pytest.mark.fastframes(graph_breaks=0)

        @pytest.fixture
        def own():
            run()

        @pytest.fixture(scope="module")
        def shared():
            run()

        @pytest.fixture(scope="module")
        def warm():
            run(lambda x: x + 1)

        def test_own_fixture(own): ...
        def test_nothing_compiled(): ...

        def test_shared_fixture(shared):
            run(lambda x: x + 1)

        def test_shared_fixture_again(shared):
            run(lambda x: x + 1)

        def test_clean_shared_fixture(warm):
            run(lambda x: x + 1)

        def test_what_a_shared_fixture_compiled(shared):
            run()

        @pytest.mark.fastframes(graph_breaks=None)
        def test_overridden():
            run()

        @pytest.mark.fastframes(recompiles=0)
        def test_added_to():
            run()

        def test_own_failure():
            run()
            raise KeyError("its own")

        @pytest.mark.fastframes(breaks=0)
        def test_misspelt(): ...

        @pytest.mark.fastframes(graph_breaks=5)
        class Lenient: ...

        @pytest.mark.fastframes(graph_breaks=0)
        class TestStrict(Lenient):
            def test_subclass(self):
                run()

        @pytest.mark.fastframes(graph_breaks=5)
        @pytest.mark.parametrize("_", [pytest.param(0, marks=pytestmark)])
        def test_parameter(_):
            run()

        @pytest.mark.xfail(raises=AssertionError)
        def test_expected():
            run()

        class Case(unittest.TestCase):
            def test_unittest(self):
                run()
    """
    outcomes, output = run_tests(code)
    assert outcomes == {
        "own_fixture": "failed",
        "nothing_compiled": "failed",
        "shared_fixture": "failed",
        "shared_fixture_again": "failed",
        "clean_shared_fixture": "passed",
        "what_a_shared_fixture_compiled": "failed",
        "overridden": "passed",
        "added_to": "failed",
        "own_failure": "failed",
        "misspelt": "error",
        "subclass": "failed",
        "parameter": "failed",
        "expected": "xfail",
        "unittest": "failed",
    }
    assert "In the module's fixture shared: 1 graph break" in output
    assert "test_own_failure - KeyError: 'its own'" in output
    assert "_pytest_plugin" not in output
    assert "unknown limit 'breaks'; the limits are graph_breaks," in output


def test_sizes_that_an_earlier_test_saw_do_not_turn_dynamic(run_tests):
    code = """
        @pytest.mark.fastframes(recompiles=0)
        @pytest.mark.parametrize("_", range(2))
        def test_two_sizes(_):
            for size in (3, 4):
                torch.compile(lambda x: x + 1, backend="eager")(torch.ones(size))
    """
    assert "2 failed" in run_tests(code)[1]


@pytest.mark.parametrize("options", [(), ("--fastframes",), ("--fastframes", "-n", "1")], ids=str)
@pytest.mark.slow_but_for(1)
def test_the_option_turns_the_hooks_on_for_the_whole_run(run_tests, options):
    code = """
        @pytest.mark.fastframes
        def test_marked(): ...

        class Net(torch.nn.Module):
            def forward(self, x):
                return x + 1 if x.item() else x

        def test_later():
            torch.export.export(Net(), (torch.tensor(1),))
    """
    outcomes, output = run_tests(code, *options)
    assert outcomes == {"marked": "passed", "later": "failed"}
    assert ("u0 was made at:" in output) == bool(options)


def test_the_option_works_if_it_is_fastframes_that_imports_torch(run_tests):
    code = """
        import fastframes.torch as fft

        def test_hooks():
            assert fft.status()["fx"] == "active"
    """
    assert run_tests(code, "--fastframes", prelude="")[0] == {"hooks": "passed"}


@pytest.mark.parametrize("options", [(), ("--fastframes",)], ids=str)
def test_it_imports_no_torch(run_tests, options):
    code = """
        import sys

        def test_modules():
            assert not {"torch", "fastframes.torch", "fastframes.report"} & set(sys.modules)
    """
    outcomes, output = run_tests(code, *options, prelude="")
    assert outcomes == {"modules": "passed"}
    assert "fastframes-" in output  # In the header's list of plugins.


@pytest.mark.parametrize("options", [(), ("-n", "1")], ids=str)
@pytest.mark.slow_but_for(1)
def test_tests_that_compile_nothing_and_a_limit_without_a_name(run_tests, options):
    code = """
        @pytest.mark.fastframes(recompiles=0)
        def test_idle(): ...

        @pytest.mark.fastframes(min_compiles=0)
        def test_meant(): ...

        @pytest.mark.fastframes(min_compiles=1)
        def test_required(): ...

        @pytest.mark.fastframes(min_compiles=1)
        def test_busy():
            run()

        @pytest.mark.fastframes(0)
        def test_unnamed(): ...
    """
    outcomes, output = run_tests(code, *options)
    assert outcomes == {
        **dict.fromkeys(["idle", "meant", "busy"], "passed"),
        "required": "failed",
        "unnamed": "error",
    }
    listed = output.partition("marked tests that compiled nothing")[2].partition("Give the")[0]
    assert re.findall(r"::test_(\w+)", listed) == ["idle"]
    assert "it takes each limit by name" in output


def test_a_limit_on_nans_or_lost_gradients_turns_the_search_on(run_tests):
    code = """
        pytestmark = pytest.mark.fastframes(nans=0, lost_gradients=0)

        @pytest.mark.parametrize("fault", ["none", "nan", "cut"])
        def test_step(fault):
            first, second = (torch.nn.Parameter(torch.ones(())) for _ in range(2))
            (first * (second.detach() if fault == "cut" else second)).backward()
            torch.tensor(-1.0 if fault == "nan" else 1.0).log().item()
    """
    output = run_tests(code)[1]
    assert re.findall(r"^(PASSED|FAILED) \S+\[(\w+)", output, re.M) == [
        ("PASSED", "none"),
        ("FAILED", "nan"),
        ("FAILED", "cut"),
    ]
    assert "compiled nothing" not in output
