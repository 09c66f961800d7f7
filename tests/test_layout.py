"""The rules of CONTRIBUTING's map."""

import ast
import collections
import re

from support import ROOT

SOURCE = ROOT / "python" / "fastframes"
TORCH_LAYER = {path: ast.parse(path.read_text()) for path in (SOURCE / "torch").rglob("*.py")}


def place_of(path):
    return path.relative_to(SOURCE / "torch").parts[0].removesuffix(".py")


def nodes_of(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def places_in_the_map():
    """Each folder and file of the torch layer, with the number of its row in CONTRIBUTING."""
    table = (ROOT / "CONTRIBUTING.md").read_text().partition("above it in this table")[2]
    rows = re.findall(r"^\| (`.*?) \|", table.partition("\n## ")[0], re.MULTILINE)
    return {name: n for n, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}


def test_each_folder_imports_only_those_above_it():
    rows, wrong = places_in_the_map(), set()
    assert set(rows) == {place_of(path) for path in TORCH_LAYER} - {"__init__"}
    for path, tree in TORCH_LAYER.items():
        depth = len(path.relative_to(SOURCE / "torch").parts)
        for node in nodes_of(tree, ast.ImportFrom):
            if node.level == depth and (place := place_of(path)) != "__init__":
                names = [node.module] if node.module else [alias.name for alias in node.names]
                imported = {name.split(".")[0] for name in names} - {place}
                wrong |= {(place, name) for name in imported if rows[name] >= rows[place]}
    assert wrong == set()


def test_a_target_is_named_once():
    names = collections.Counter(
        node.value
        for tree in TORCH_LAYER.values()
        for node in nodes_of(tree, ast.Constant)
        if isinstance(node.value, str) and re.fullmatch(r"torch[\w.]*:[\w.]+", node.value)
    )
    assert len(names) > 50
    assert [name for name, count in names.items() if count > 1] == []


def test_a_class_name_has_one_meaning():
    trees = (ast.parse(path.read_text()) for path in SOURCE.rglob("*.py"))
    classes = (node.name.lstrip("_") for tree in trees for node in nodes_of(tree, ast.ClassDef))
    assert [name for name, count in collections.Counter(classes).items() if count > 1] == []


def test_each_mechanism_stands_in_one_place():
    def files_with(pattern):
        return [path.name for path in TORCH_LAYER if re.search(pattern, path.read_text())]

    assert files_with(r'\["stack_trace"\] = |stack_trace = ') == ["node_text.py"]
    assert files_with("_current_frames") == []  # Following its frames can read freed memory.
    assert files_with(r"threading\.local") == [
        "threads.py"
    ]  # It alone must hear of a thread's end.
    assert files_with(r"\bWeak\w*(Dictionary|Set)|weakref\.finalize") == []


def test_the_tests_are_laid_out_like_the_source():
    folders = {path.name.lstrip("_") for path in (SOURCE / "torch").glob("_[!_]*") if path.is_dir()}
    assert [name for name in folders if not (ROOT / "tests" / "with_torch" / name).is_dir()] == []
