"""Writes docs/config.md and docs/api.md from the signatures and docstrings in the code."""

import ast
import dataclasses
import functools
import inspect
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tf_hrl.config.registry import PRIVATE_SETTINGS, Configurable, built_ins
from tf_hrl.core.process import quiet_tensorflow
from tf_hrl.report.tables import markdown_table

DOCS = Path(__file__).resolve().parent
MODULES = {
    ".".join(path.relative_to(DOCS.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (DOCS.parent / "tf_hrl").rglob("*.py")
}
CONFIG_OPENING = """# Config reference

Every name that a gin file can use without an import, with its parameters and their defaults. They
are the same in Python. [Gin files](gin.md) explains references and scopes, and the
[API reference](api.md) has the methods. `python docs/make_reference.py` writes this page."""
API_OPENING = """# API reference

Every public Python name, under the module to import it from. Those that a gin file can also use
have their description and parameters in the [config reference](config.md), and only their methods
here. In a shape, `B` is the batch. `python docs/make_reference.py` writes this page."""
TITLES = {
    "runs": "The run",
    "graph": "Graphs, schedules and levels",
    "envs": "Environments",
    "agents": "Agents",
    "schedules": "Schedules of learning rates and exploration",
    "hierarchy": "Goals, skills and relabellers",
    "option_critic": "Option-critic",
    "filters": "Filters",
    "cond_fn": "Conditions",
    "networks": "Torsos",
    "tf_util": "Layers",
}
# The graph passes these when it calls an agent, a condition or a success_fn.
SUPPLIED = {"spaces", "agent", "state", "action", "transition_type"}
SUPPLIED |= {"environment_steps", "num_episodes", "observation", "reward", "terminated"}
SECTION = re.compile(r"^(Args|Attributes):\n((?:(?: {4}.*)?\n)*)", re.MULTILINE)


def split_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    """The prose, and the meaning of each name under Args or Attributes."""
    text = inspect.cleandoc(docstring or "") + "\n"
    meanings = {}
    for _, body in reversed(SECTION.findall(text)):
        for names, meaning in re.findall(r"^ {4}([\w, ]+): (.*(?:\n {8}.*)*)", body, re.MULTILINE):
            meanings |= dict.fromkeys(names.split(", "), " ".join(meaning.split()))
    return SECTION.sub("", text).strip(), meanings


def show_default(target: Any, parameter: inspect.Parameter) -> str:
    value = parameter.default
    if value is parameter.empty:
        return "required"
    for field in dataclasses.fields(target) if dataclasses.is_dataclass(target) else ():
        if field.name == parameter.name and field.default_factory is not dataclasses.MISSING:
            value = field.default_factory()
    if hasattr(value, "num_steps"):
        return f"{value.num_steps:,} `{type(value).__name__}`"
    if dataclasses.is_dataclass(value) and not inspect.isclass(value):
        return f"`@{type(value).__name__}()`"
    return f"`@{value.__name__}`" if hasattr(value, "__name__") else f"`{value!r}`"


def describe_configurable(configurable: Configurable) -> str:
    target, meanings, own = configurable.target, {}, set()
    for owner in reversed(target.__mro__) if inspect.isclass(target) else [target]:
        if owner.__module__.startswith("tf_hrl."):  # Keras documents what a layer inherits.
            meanings |= split_docstring(owner.__doc__)[1]
            own |= set(inspect.signature(vars(owner).get("__init__", owner)).parameters)
    prose = split_docstring(target.__doc__)[0]
    if package(configurable) == "schedules":
        prose = "Keras's class of this name, [by environment steps](agents.md#schedules)."
        own = set(configurable.parameters) - {"name"}
    if (
        package(configurable) in ("agents", "cond_fn", "option_critic")
        or configurable.name == "on_termination"
    ):
        own -= SUPPLIED
    rows = [
        [f"`{name}`", show_default(target, parameter), meanings.get(name, "")]
        for name, parameter in configurable.parameters.items()
        if name in own and f"{configurable.name}.{name}" not in PRIVATE_SETTINGS
    ]
    parts = [f"### {configurable.name}", prose]
    if rows:
        columns = 3 if any(row[2] for row in rows) else 2
        heading = ["Parameter", "Default", "Meaning"]
        parts.append(markdown_table([row[:columns] for row in [heading, *rows]]))
    return "\n\n".join(filter(None, parts))


def package(configurable: Configurable) -> str:
    return configurable.selector.split(".")[1]


def config_page() -> str:
    ordered = sorted(built_ins(), key=lambda x: (list(TITLES).index(package(x)), x.name.lower()))
    index, sections = [["Topic", "Names"]], []
    for name, group in itertools.groupby(ordered, package):
        members = list(group)
        index.append([TITLES[name], ", ".join(f"[{x.name}](#{x.name.lower()})" for x in members)])
        sections += [f"## {TITLES[name]}", *map(describe_configurable, members)]
    return "\n\n".join([CONFIG_OPENING, markdown_table(index), *sections]) + "\n"


class Definition(NamedTuple):
    """A statement of the source, which is read and not imported: tf-agents may not be installed."""

    module: str
    node: Any


@functools.cache
def source(module: str) -> ast.Module:
    return ast.parse(MODULES[module].read_text(encoding="utf-8"))


def assignment(module: str, name: str) -> ast.Assign | None:
    assignments = (node for node in source(module).body if isinstance(node, ast.Assign))
    return next((node for node in assignments if ast.unparse(node.targets[0]) == name), None)


def find(module: str, name: str) -> Definition | None:
    """Follows a name through the module's imports. None if it is not defined in tf_hrl."""
    if (inner := f"{module}.{name}") in MODULES:
        return Definition(inner, source(inner))
    for node in source(module).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name:
            return Definition(module, node)
    for node in ast.walk(source(module)):
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names):
            return find(node.module, name) if node.module in MODULES else None
        if isinstance(node, ast.ImportFrom) and node.names[0].asname == name:
            return Definition(module, node)
    value = assignment(module, name)
    return value and Definition(module, value)


def lineage(definition: Definition) -> Iterator[Definition]:
    """A definition, followed by its base classes in tf_hrl."""
    yield definition
    for base in getattr(definition.node, "bases", ()):
        if found := find(definition.module, ast.unparse(base)):
            yield from lineage(found)


def signature(name: str, function: ast.FunctionDef) -> str:
    """How to call it, with defaults and without annotations."""
    arguments = ast.parse(ast.unparse(function)).body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"{name}({re.sub(r'^self(, )?', '', ast.unparse(arguments))})"


def one_line(docstring: str | None) -> str:
    prose, meanings = split_docstring(docstring)
    return " ".join([*prose.split(), *(f"`{name}`: {text}" for name, text in meanings.items())])


def members(definition: Definition) -> str:
    """A table of a class's public methods and properties, where they have a docstring."""
    rows: dict[str, list[str]] = {}
    for node in (node for each in lineage(definition) for node in each.node.body):
        if isinstance(node, ast.FunctionDef) and re.match("[^_]|__call__", node.name):
            is_property = any("property" in ast.unparse(each) for each in node.decorator_list)
            usage = node.name if is_property else signature(node.name, node)
            if text := one_line(ast.get_docstring(node)):
                rows.setdefault(node.name, [f"`{usage}`", text])
    return markdown_table([["Member", "Meaning"], *rows.values()]) if rows else ""


def explain(node: ast.ClassDef | ast.FunctionDef) -> list[str]:
    """The docstring's prose, and a table of its arguments or attributes."""
    prose, meanings = split_docstring(ast.get_docstring(node))
    rows = [[f"`{name}`", meaning] for name, meaning in meanings.items()]
    return [prose, markdown_table([["Name", "Meaning"], *rows]) if rows else ""]


class ApiPage:
    """Describes each name of every `__all__`, leaving out what the config reference says."""

    def __init__(self) -> None:
        self._modules = {
            module: {name: find(module, name) for name in ast.literal_eval(names.value)}
            for module in sorted(MODULES)
            if (names := assignment(module, "__all__")) and module != "tf_hrl.xla.private"
        }
        self._public = {each for names in self._modules.values() for each in names.values()}
        self._in_config = {each.name for each in built_ins()}
        self._first_with_table: dict[str, str] = {}

    def render(self) -> str:
        index, sections, described = [["Module", "Names"]], [], {}
        for module, names in self._modules.items():
            ordered = sorted(names, key=str.lower)
            texts = {x: self._describe(x, names[x]) for x in ordered if x not in described}
            described |= texts
            links = (f"[{x}]({'' if described[x] else 'config.md'}#{x.lower()})" for x in ordered)
            index.append([f"`{module}`", ", ".join(links)])
            if any(texts.values()):
                sections += [f"## {module}", *filter(None, texts.values())]
        return "\n\n".join([API_OPENING, markdown_table(index), *sections]) + "\n"

    def _describe(self, name: str, definition: Definition) -> str:
        node, table = definition.node, self._members(name, definition)
        if name in self._in_config:
            if not table:
                return ""
            parts = [f"[Description and parameters](config.md#{name.lower()})", table]
        elif isinstance(node, ast.ClassDef):
            constructors = (x for x in node.body if getattr(x, "name", "") == "__init__")
            parts = [*(f"`{signature(name, x)}`" for x in constructors), *explain(node), table]
        elif isinstance(node, ast.FunctionDef):
            parts = [f"`{signature(name, node)}`", *explain(node), *self._result(name, definition)]
        elif isinstance(node, ast.Module):
            parts = [*explain(node), members(definition)]
        elif isinstance(node, ast.ImportFrom):
            parts = [f"The class `{node.module}.{node.names[0].name}`."]
        elif isinstance(node.value, ast.Call):
            parts = explain(find(definition.module, ast.unparse(node.value.func)).node)
        else:
            parts = [f"The type `{ast.unparse(node.value)}`."]
        return "\n\n".join(filter(None, [f"### {name}", *parts]))

    def _members(self, name: str, definition: Definition) -> str:
        _, *bases = lineage(definition)
        # A built-in agent, filter or relabeller has the interface of its public base class.
        if not isinstance(definition.node, ast.ClassDef) or self._public.intersection(bases):
            return ""
        table = members(definition)
        first = self._first_with_table.setdefault(table, name) if table else name
        return table if first == name else f"Its members are those of [{first}](#{first.lower()})."

    def _result(self, name: str, function: Definition) -> list[str]:
        """What a function returns, if that is a class of ours with no section of its own."""
        result = function.node.returns and find(function.module, ast.unparse(function.node.returns))
        if not result or result in self._public or not (table := self._members(name, result)):
            return []
        return [f"#### The `{result.node.name}` that it returns", *explain(result.node), table]


PAGES = {"config.md": config_page, "api.md": lambda: ApiPage().render()}

if __name__ == "__main__":
    quiet_tensorflow()
    for name, render in PAGES.items():
        (DOCS / name).write_text(render(), encoding="utf-8")
        print(f"Wrote {DOCS / name}")
