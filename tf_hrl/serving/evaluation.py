"""Plays an export, or a graph that holds a checkpoint, on fresh episodes."""

import dataclasses
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import DESIRED_GOAL, leaf_of, leaves
from tf_hrl.core.steps import EnvironmentEpisodes
from tf_hrl.core.tensors import Observation, select
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.masks import choice_counts
from tf_hrl.graph import EnvironmentParameters
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.serving import load_policy
from tf_hrl.serving.export import has_no_action
from tf_hrl.serving.model import load_step
from tf_hrl.serving.recording import RecordingPlayer
from tf_hrl.training.evaluation import Evaluator, fresh_seed
from tf_hrl.training.players import ExportPlayer, Player, StackPlayer
from tf_hrl.training.results import Evaluation
from tf_hrl.training.snapshot import holding_weights


def judge_export(
    model_dir: str | Path, env_params: EnvironmentParameters, episodes: int, seed: int = 0
) -> dict[str, Any]:
    """The metrics of `evaluate_export`."""
    return evaluate_export(model_dir, env_params, episodes, seed).metrics


def evaluate_export(
    model_dir: str | Path,
    env_params: EnvironmentParameters,
    episodes: int,
    seed: int = 0,
    record_in: IO[bytes] | None = None,
) -> Evaluation:
    """Plays an export on episodes from a stream that training never draws from.

    If there is a file to `record_in`, they are written there as a dataset.
    """
    policy = load_policy(model_dir)
    choices = choice_counts(policy.action_space)
    if DESIRED_GOAL in policy.description["inputs"] and env_params.goal_info_key is None:
        is_pair = len(leaves(policy.observation_space)) == 2  # as the offline presets make it
        env_params = dataclasses.replace(env_params, goal_info_key="goal" if is_pair else None)

    def with_some_action(inputs: Observation) -> Observation:
        """The environment refuses an empty mask itself, and knows the step."""
        if not (name := policy.mask_name):
            return inputs
        mask = inputs[name]
        return inputs | {name: select(has_no_action(mask, choices), tf.ones_like(mask), mask)}

    player = ExportPlayer(load_step(policy.path), with_some_action)
    played = _play_fresh(player, env_params, episodes, seed, record_in, partial(_check_fit, policy))
    del played.metrics["levels"]  # the export does not show its levels' insides
    return played


def _play_fresh(
    player: Player,
    env_params: EnvironmentParameters,
    episodes: int,
    seed: int,
    record_in: IO[bytes] | None,
    check_fit: Callable[[BatchedEnvironment], None],
) -> Evaluation:
    """Plays without XLA, in environments of its own, which `check_fit` may refuse."""
    recorder = RecordingPlayer(player)
    length = EnvironmentEpisodes(episodes)
    evaluator = Evaluator(recorder if record_in else player, env_params, length, xla=False)
    with closing(evaluator.env) as env:
        check_fit(env)
        played = evaluator.play(fresh_seed(seed))
    assert played is not None
    if record_in:
        recorder.write(record_in, env, episodes)
    return played


def evaluate_graph(
    graph: GraphManager,
    episodes: int,
    seed: int = 0,
    weights: Mapping[str, np.ndarray] | None = None,
    env_params: EnvironmentParameters | None = None,
    record_in: IO[bytes] | None = None,
) -> Evaluation:
    """Plays a built graph on the episodes that `evaluate_export` would play."""
    if record_in:
        stack, task = graph.collector.stack, env_params or graph.env_params
        with holding_weights(stack, weights):
            return _play_fresh(
                StackPlayer(stack), task, episodes, seed, record_in, graph.check_fits
            )
    played = graph.play(EnvironmentEpisodes(episodes), fresh_seed(seed), weights, env_params)
    if played is None:  # Only a request to stop training ends it early.
        raise KeyboardInterrupt
    return played


def changed_task(
    own: EnvironmentParameters, env: Any = None, env_kwargs: Mapping[str, Any] | None = None
) -> EnvironmentParameters:
    """A run's task with another environment, or with arguments that outrank its own."""
    if env is not None and env != own.env:
        own = dataclasses.replace(own, env=env, kwargs={}, eval_kwargs=None)
    if not env_kwargs:
        return own
    # Chained, because looking a value up builds it if it comes from gin.
    kwargs, eval_kwargs = (
        None if x is None else ChainMap(dict(env_kwargs), cast(dict, x))
        for x in (own.kwargs, own.eval_kwargs)
    )
    return dataclasses.replace(own, kwargs=kwargs or {}, eval_kwargs=eval_kwargs)


def _check_fit(policy: Any, env: BatchedEnvironment) -> None:
    inputs = policy.description["inputs"]
    needed = {name: (x["shape"][1:], x["dtype"]) for name, x in inputs.items() if "path" in x}
    given = {name: (list(x.shape), x.dtype) for name, x in env.leaves.items()}
    actions = [(leaf_of(x.action_space)[2:], choice_counts(x.action_space)) for x in (policy, env)]
    if needed != given or actions[0] != actions[1]:
        raise UsageError(
            f"The model maps {policy.observation_space} to {policy.action_space}, but the "
            f"environment has {env.observation_space} and {env.action_space}. Give the --env that "
            "it was trained on."
        )
    if policy.mask_name not in (None, env.mask_name):
        raise UsageError(
            "The model was trained with action masks, and the environment gives none. Give the "
            "--env that it was trained on."
        )
