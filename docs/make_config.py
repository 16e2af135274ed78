"""Writes docs/config.md from the signatures and docstrings of everything that gin can name."""

import dataclasses
import inspect
import itertools
import re
from pathlib import Path
from typing import Any

from tf_hrl.config.registry import Configurable, built_ins
from tf_hrl.core.process import quiet_tensorflow
from tf_hrl.report.tables import markdown_table

PAGE = Path(__file__).with_name("config.md")
OPENING = """# Config reference

Every name that a gin file can use without an import, with its parameters and their defaults.
[How configs are read](gin.md) explains references and scopes. `python docs/make_config.py` writes
this page from the code."""
TITLES = {
    "runs": "The run",
    "graph": "Graphs, schedules and levels",
    "envs": "Environments",
    "agents": "Agents",
    "hierarchy": "Goals, skills and relabellers",
    "filters": "Filters",
    "cond_fn": "Conditions",
    "tf_util": "Layers",
}
# The graph passes these when it calls an agent, a condition or a success_fn.
SUPPLIED = {"spaces", "agent", "state", "action", "transition_type"}
SUPPLIED |= {"environment_steps", "num_episodes", "observation", "reward", "terminated"}
SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?:(?: {4}.*)?\n)*)", re.MULTILINE)


def split_docstring(owner: Any) -> tuple[str, dict[str, str]]:
    """The prose, and the meaning of each name under Args or Attributes."""
    text = inspect.cleandoc(owner.__doc__ or "") + "\n"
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


def describe(configurable: Configurable) -> str:
    target, meanings, own = configurable.target, {}, set()
    for owner in reversed(target.__mro__) if inspect.isclass(target) else [target]:
        if owner.__module__.startswith("tf_hrl."):  # Keras documents what a layer inherits.
            meanings |= split_docstring(owner)[1]
            own |= set(inspect.signature(vars(owner).get("__init__", owner)).parameters)
    if package(configurable) in ("agents", "cond_fn") or configurable.name == "on_termination":
        own -= SUPPLIED
    rows = [
        [f"`{name}`", show_default(target, parameter), meanings.get(name, "")]
        for name, parameter in configurable.parameters.items()
        if name in own
    ]
    parts = [f"### {configurable.name}", split_docstring(target)[0]]
    if rows:
        columns = 3 if any(row[2] for row in rows) else 2
        heading = ["Parameter", "Default", "Meaning"]
        parts.append(markdown_table([row[:columns] for row in [heading, *rows]]))
    return "\n\n".join(filter(None, parts))


def package(configurable: Configurable) -> str:
    return configurable.selector.split(".")[1]


def render() -> str:
    ordered = sorted(built_ins(), key=lambda x: (list(TITLES).index(package(x)), x.name.lower()))
    index, sections = [["Topic", "Names"]], []
    for name, group in itertools.groupby(ordered, package):
        members = list(group)
        index.append([TITLES[name], ", ".join(f"[{x.name}](#{x.name.lower()})" for x in members)])
        sections += [f"## {TITLES[name]}", *map(describe, members)]
    return "\n\n".join([OPENING, markdown_table(index), *sections]) + "\n"


if __name__ == "__main__":
    quiet_tensorflow()
    PAGE.write_text(render(), encoding="utf-8")
    print(f"Wrote {PAGE}")
