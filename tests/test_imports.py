"""The direction of imports, read from the source."""

import ast
import graphlib
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each may import only from those before it.
ORDER = """
    core xla tf_util cond_fn networks filters envs datasets memory agents hierarchy option_critic
    training parallel graph serving config runs report api sweep tfagents cli
""".split()  # noqa: SIM905


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in (ROOT / "tf_hrl").rglob("*.py")}


def imported(tree):
    """Every dotted name that is imported, inside functions and for types too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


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


def test_only_the_xla_package_reaches_into_tensorflow_and_keras():
    private = re.compile(r"__internal__|tensorflow\.(python|compiler)|keras\.src")
    users = {name for name, path in MODULES.items() if private.search(path.read_text("utf-8"))}
    assert {name.split(".")[1] for name in users} == {"xla"}


@pytest.mark.parametrize(
    "path",
    [MODULES["tf_hrl.option_critic"], *sorted(ROOT.glob("examples/*.py"))],
    ids=lambda x: x.name,
)
def test_the_model_extensions_import_only_public_names(path):
    for name in imports_of(path):
        module, _, member = name.rpartition(".")
        if module.startswith("tf_hrl"):
            assert member in importlib.import_module(module).__all__, name
