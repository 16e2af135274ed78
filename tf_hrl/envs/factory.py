"""Makes batches of environments from their parameters."""

import importlib
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import gymnasium

from tf_hrl.core.errors import UsageError, UserEnvironmentError
from tf_hrl.envs.adapter import ENTRY_POINT, make_task
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.host.batch import HostBatch
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.envs.tensor import TensorEnvironment
from tf_hrl.envs.tensor_batch import TensorBatch
from tf_hrl.envs.wrappers import GymWrapper, get_env


def make_batch(
    parameters: EnvironmentParameters, rows: int, evaluation: bool = False
) -> BatchedEnvironment:
    """`rows` new copies of the training environment, or of the evaluation one."""
    kwargs = evaluation_kwargs(parameters) if evaluation else parameters.kwargs
    first = make_one(parameters, kwargs)
    batch: BatchedEnvironment
    if isinstance(first, TensorEnvironment):
        batch = TensorBatch(first, rows, parameters.max_frames)
    else:
        others: list[Any] = [make_one(parameters, kwargs) for _ in range(rows - 1)]
        batch = HostBatch([first, *others], parameters.max_frames)
    batch.success_fn = parameters.success_fn
    return batch


def as_batch(env: Any) -> BatchedEnvironment:
    """A single environment as a batch of one; a batch as it is."""
    if isinstance(env, BatchedEnvironment):
        return env
    if isinstance(env, TensorEnvironment):
        return TensorBatch(env, 1)
    return HostBatch([env if isinstance(env, GymWrapper) else get_env(env)])


def is_tensor_task(parameters: EnvironmentParameters) -> bool:
    """Whether the environment is written in TensorFlow."""
    with closing(make_batch(parameters, 1)) as probe:
        return probe.in_graph


def evaluation_kwargs(parameters: EnvironmentParameters) -> dict[str, Any]:
    """The arguments with which evaluation makes its environments."""
    if parameters.eval_kwargs is not None:
        return {**parameters.kwargs, **parameters.eval_kwargs}
    with closing(make_batch(parameters, 1)) as probe:
        defaults = probe.declared("default_eval_kwargs", {})
    registered = _registered(parameters.env)
    taken = registered.kwargs if registered else {}
    return {name: x for name, x in defaults.items() if name not in taken} | dict(parameters.kwargs)


def make_one(
    parameters: EnvironmentParameters, kwargs: Mapping[str, Any]
) -> TensorEnvironment | GymWrapper:
    """One environment, as a tensor task where it is one."""
    env, registered = parameters.env, _registered(parameters.env)
    if env is None:
        raise UsageError("No environment is set. Pass --env, or bind EnvironmentParameters.env.")
    if registered and registered.entry_point == ENTRY_POINT:
        made = _call(env, make_task, registered.kwargs | dict(kwargs))
    elif isinstance(env, str):
        return get_env(env, parameters.max_frames, **kwargs)
    elif callable(env):
        made = _call(env, env, kwargs)
    else:
        raise UsageError(
            f"EnvironmentParameters.env must be an id, or a function or class that makes a new "
            f"environment each time, not {env!r}. In gin, leave out the ()."
        )
    if isinstance(made, gymnasium.Env):
        return get_env(made, parameters.max_frames)
    if not isinstance(made, TensorEnvironment | GymWrapper):
        raise UsageError(
            f"EnvironmentParameters.env made {made!r}. It must make a gymnasium.Env, a GymWrapper "
            "or a TensorEnvironment."
        )
    return made


def _registered(env: object) -> Any:
    if not isinstance(env, str):
        return None
    module, _, name = env.rpartition(":")
    with suppress(Exception):  # `get_env` meets the same failure, and explains it
        importlib.import_module(module)
    return gymnasium.registry.get(name)


def _call(env: object, factory: Any, kwargs: Mapping[str, Any]) -> Any:
    try:
        return factory(**kwargs)
    except UsageError:
        raise
    except Exception as error:
        if isinstance(error, TypeError) and "unexpected keyword argument" in str(error):
            raise UsageError(f"Cannot make {env!r}: {error}. Correct its kwargs.") from None
        raise UserEnvironmentError(f"Making the environment {env!r} raised {error!r}.") from error
