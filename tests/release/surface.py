"""Describes the public surface. `PYTHONPATH=CHECKOUT python surface.py` records that release's."""

import ast
import importlib
import inspect
import json
import re
from pathlib import Path

RECORDED = Path(__file__).parents[1] / "data/release/surface.json"


def arguments(function):
    """Each as `name`, `name=default`, `*name` or `**name`, with `*` before keyword-only ones."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # an exception class
        return []
    bare = [
        each.replace(annotation=each.empty, default=_Written(each.default))
        if each.default is not each.empty
        else each.replace(annotation=each.empty)
        for each in signature.parameters.values()
    ]
    listed = list(map(str, bare))
    kinds = [each.kind for each in bare]
    if inspect.Parameter.KEYWORD_ONLY in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        listed.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    return listed


class _Written:
    def __init__(self, value):
        self.value = value

    def __repr__(self):
        return re.sub(r" at 0x\w+", "", repr(self.value))


def flags():
    """Each command's flags, with their defaults."""
    from tf_hrl.cli.main import _parser

    (commands,) = _parser()._subparsers._group_actions
    return {
        name: {
            flag: repr(action.default) + (" required" if action.required else "")
            for action in parser._actions
            for flag in action.option_strings or [action.dest]
        }
        for name, parser in commands.choices.items()
    }


def _defined(body):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                yield from ((x.id, None) for x in ast.walk(target) if isinstance(x, ast.Name))


def _names(owner, body):
    """The public names that a module or a class defines, with the arguments of the callables."""
    found = {}
    for name, node in _defined(body):
        if name.startswith("_") or not hasattr(owner, name):
            continue
        value = getattr(owner, name)
        found[name] = arguments(value) if node and callable(value) else None
        if isinstance(node, ast.ClassDef):
            found |= {f"{name}.{key}": x for key, x in _names(value, node.body).items()}
    return found


def _record():
    package = Path(importlib.import_module("tf_hrl").__file__).parent
    modules, exported = {}, {}
    for path in sorted(package.rglob("*.py")):
        parts = path.relative_to(package.parent).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        module = importlib.import_module(name)
        modules[name] = _names(module, ast.parse(path.read_bytes()).body)
        if hasattr(module, "__all__"):
            exported[name] = sorted(module.__all__)
    built_ins = importlib.import_module("tf_hrl.runs.config.registry").built_ins()
    surface = {
        "modules": modules,
        "exported": exported,
        "flags": flags(),
        "selectors": sorted(each.selector for each in built_ins),
        "presets": sorted(path.stem for path in (package.parent / "gin").glob("*.gin")),
    }
    RECORDED.write_text(json.dumps(surface, indent=1) + "\n")


if __name__ == "__main__":
    _record()
