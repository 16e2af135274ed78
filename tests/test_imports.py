"""The direction of imports, read from the source."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each may import only from those before it.
ORDER = [
    *("core", "xla", "tf_util", "cond_fn", "networks", "filters", "envs", "datasets"),
    *(
        "memory",
        "agents",
        "hierarchy",
        "training",
        "parallel",
        "graph",
        "serving",
        "config",
        "runs",
    ),
    *("report", "api", "sweep", "tfagents", "cli"),
]


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in (ROOT / "tf_hrl").rglob("*.py")}


def imported(tree):
    """Every dotted name that is imported at run time, inside functions too."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            yield from imported(node)


def imports_of(path):
    return set(imported(ast.parse(path.read_text("utf-8"))))


def own_modules(path):
    names = (name if name in MODULES else name.rpartition(".")[0] for name in imports_of(path))
    return {name for name in names if name.startswith("tf_hrl.")}


def test_a_package_imports_only_from_those_before_it():
    def rank(name):
        return ORDER.index(name.split(".")[1])

    upward = [
        (name, other)
        for name, path in MODULES.items()
        for other in own_modules(path)
        if name != "tf_hrl" and rank(other) > rank(name)
    ]
    assert upward == []


def test_no_modules_import_each_other_in_a_circle():
    graph = {name: own_modules(path) for name, path in MODULES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


def test_only_the_xla_package_and_serving_reach_into_tensorflow():
    private = re.compile(r"__internal__|(from|import) tensorflow\.|[\"']tensorflow\.\w")
    users = {
        name.split(".")[1]
        for name, path in MODULES.items()
        if private.search(path.read_text("utf-8"))
    }
    assert users <= {"xla", "serving"}
