"""Refuses a misspelt name or parameter before TensorFlow loads, by reading our own source.

It refuses only what `resolving` would, in the same words, and passes whatever it is unsure of.
"""

import ast
import functools
from pathlib import Path

import gin.config

import tf_hrl
from tf_hrl.config.messages import no_such_configurable, no_such_parameter
from tf_hrl.config.registry import OTHER_BUILT_INS, PUBLIC_MODULES
from tf_hrl.config.statements import Binding, Config, Reference, map_leaves


def refuse_misspellings(config: Config) -> None:
    """Checks a config that can use only built-in names, since it imports no module."""
    if config.imports or any(not x.startswith("gin.") for x, _ in gin.config._REGISTRY.items()):
        return
    for binding in config.bindings:
        if binding.parameter:
            _check_name(binding.name, binding)
            known = parameters_of(binding.name)
            if known is not None and binding.parameter not in known:
                problem = no_such_parameter(binding.name, binding.parameter, known)
                raise binding.location.error(problem)
    latest = {(x.scope, x.setting): x for x in config.bindings}
    for binding in latest.values():
        map_leaves(functools.partial(_check_reference, binding=binding), binding.value)


def parameters_of(name: str) -> list[str] | None:
    """Those of a built-in name, or None if its source alone does not tell."""
    module, own_name = _homes().get(name, ("", ""))
    return _parameters(module, own_name) if module.startswith("tf_hrl.") else None


def _check_reference(leaf: object, binding: Binding) -> None:
    if isinstance(leaf, Reference):
        _check_name(leaf.name, binding)


def _check_name(name: str, binding: Binding) -> None:
    if name.rpartition(".")[2] not in (*_homes(), "singleton"):
        raise binding.location.error(no_such_configurable(name, _homes()))


@functools.cache
def _homes() -> dict[str, tuple[str, str]]:
    """For each built-in name, a module that has it and its name there."""
    homes: dict[str, tuple[str, str]] = {}
    for module in (f"tf_hrl.{name}" for name in PUBLIC_MODULES):
        for node in _source(module).body:
            match node:
                case ast.Assign(targets=[ast.Name(id="__all__")], value=names):
                    homes |= {name: (module, name) for name in ast.literal_eval(names)}
    for selector, path in OTHER_BUILT_INS.items():
        module, _, name = path.rpartition(".")
        homes[selector.rpartition(".")[2]] = (module, name)
    return homes


@functools.cache
def _source(module: str) -> ast.Module:
    path = Path(tf_hrl.__file__).parents[1].joinpath(*module.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(file.read_bytes())


@functools.cache
def _parameters(module: str, name: str) -> list[str] | None:
    for node in _source(module).body:
        match node:
            case ast.FunctionDef() if node.name == name:
                return None if node.args.kwarg else _names(node)
            case ast.ClassDef() if node.name == name:
                return _class_parameters(module, node)
            case ast.ImportFrom(module=str(origin)) if origin.startswith("tf_hrl."):
                if any(alias.name == name and not alias.asname for alias in node.names):
                    return _parameters(origin, name)
    return None


def _class_parameters(module: str, node: ast.ClassDef) -> list[str] | None:
    init = next((x for x in node.body if getattr(x, "name", "") == "__init__"), None)
    if isinstance(init, ast.FunctionDef) and not init.args.kwarg:
        return _names(init)[1:]
    is_dataclass = any("dataclass" in ast.unparse(each) for each in node.decorator_list)
    fields = [ast.unparse(x.target) for x in node.body if isinstance(x, ast.AnnAssign)]
    if not node.bases:
        return fields if is_dataclass and not init else None
    inherited = _parameters(module, ast.unparse(node.bases[0])) if len(node.bases) == 1 else None
    if inherited is None:
        return None
    own = _names(init)[1:] if isinstance(init, ast.FunctionDef) else fields * is_dataclass
    return list(dict.fromkeys([*own, *inherited]))


def _names(function: ast.FunctionDef) -> list[str]:
    return [each.arg for each in (*function.args.args, *function.args.kwonlyargs)]
