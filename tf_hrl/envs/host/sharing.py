"""Tells from an environment's code whether its copies could share anything in Python.

Another process does not see what this one changes, so such copies have to stay together. Whatever
is not plainly safe counts as sharing.
"""

import ast
import functools
import inspect
import random
import site
import sys
import sysconfig
from types import ModuleType
from typing import Any

from tf_hrl.core import process
from tf_hrl.envs.host.inspection import layers_of, package_of
from tf_hrl.envs.wrappers import GymWrapper

_PLAIN = (bool, int, float, str, type(None))
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
_SHARE_NOTHING = {"tf_hrl", "gymnasium", "gymnasium_robotics", "minigrid", "mujoco", "numpy"}
_WAYS_ROUND = {"globals", "setattr", "vars", "eval", "exec", "__class__", "__dict__", "environ"}


def is_plain(value: Any) -> bool:
    """Whether it cannot change. Under a command, no program of the user's could change a list."""
    if isinstance(value, tuple) or (isinstance(value, list) and process.is_command()):
        return all(map(is_plain, value))
    return isinstance(value, _PLAIN)


def shares_nothing(wrapper: GymWrapper) -> bool:
    """Whether all its code is known not to, or under a command, has nowhere to keep state."""
    layers = layers_of(wrapper)
    classes = [kind for layer in layers for kind in type(layer).__mro__]
    held = [x for owner in (*layers, *classes) for x in vars(owner).values() if callable(x)]
    held.append(getattr(layers[-1].spec, "entry_point", None))
    own, modules = ({_module_of(x) for x in xs} - {None} for xs in (classes, classes + held))
    if modules - own:  # A method has been replaced, or a function handed in.
        return False
    seen: set[int] = set()
    return not own or (process.is_command() and all(_is_stateless(x, seen) for x in own))


def _module_of(code: Any) -> ModuleType | None:
    """The module that defines it, unless that is Python's own or is known to share nothing."""
    while isinstance(code, functools.partial):
        code = code.func
    is_module = inspect.ismodule(code)
    package = code.__name__.partition(".")[0] if is_module else package_of(code)
    if package in _SHARE_NOTHING or package in sys.stdlib_module_names:
        return None
    return code if is_module else sys.modules[getattr(code, "__module__", None) or package]


def _is_stateless(owner: Any, seen: set[int]) -> bool:
    """Whether a module or a class holds only constants, and code that changes only `self`."""
    if id(owner) in seen:
        return True
    seen.add(id(owner))
    if inspect.ismodule(owner) and any(map(_reaches_out, _nodes_in_functions(owner))):
        return False
    for name, held in vars(owner).items():
        value = getattr(held, "fget", held)
        value = value.__func__ if isinstance(value, staticmethod | classmethod) else value
        if name in ("metadata", "_abc_impl") or (name.startswith("__") and not callable(value)):
            continue
        if inspect.ismodule(value) or inspect.isclass(value) or _is_plain_function(value):
            module = _module_of(value)
            is_library = module is None or str(module.__file__).startswith(_INSTALLED)
            parts: list[Any] = [] if is_library else [module]
            parts += [value] * (
                inspect.isclass(value) and module is not None and id(module) in seen
            )
            # A rare draw from `random` is not seeded for each copy.
            if value is random or not all(_is_stateless(x, seen) for x in parts):
                return False
        elif not (package_of(value) in ("typing", "__future__") or _is_constant(name, value)):
            return False
    return True


def _is_constant(name: str, value: Any) -> bool:
    return name.isupper() and _is_immutable(value)


def _is_immutable(value: Any) -> bool:
    return not isinstance(value, list) and is_plain(value)


def _is_plain_function(value: Any) -> bool:
    if not inspect.isfunction(value):
        return inspect.isbuiltin(value) and inspect.ismodule(value.__self__)
    defaults = *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
    is_closure = set(value.__code__.co_freevars) - {"__class__"}
    return not is_closure and all(map(_is_immutable, defaults))


def _nodes_in_functions(module: ModuleType) -> list[ast.AST]:
    nodes = ast.walk(ast.parse(inspect.getsource(module)))
    return [y for x in nodes if isinstance(x, ast.FunctionDef | ast.Lambda) for y in ast.walk(x)]


def _reaches_out(node: Any) -> bool:
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        return getattr(node, "id", None) != "self"
    is_statement = isinstance(node, ast.Global | ast.Import | ast.ImportFrom)
    return is_statement or getattr(node, "id", getattr(node, "attr", None)) in _WAYS_ROUND
