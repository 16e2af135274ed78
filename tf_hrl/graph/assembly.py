"""Makes what a graph manager runs: its environments, levels, collector and evaluators."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import keras

from tf_hrl.core.errors import UsageError
from tf_hrl.core.steps import StepUnit
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.datasets.reading import fitted
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.factory import make_batch, spread_if_slow
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.graph import recorded
from tf_hrl.graph.building import Estimates, build_levels, complete_directives, limits_for
from tf_hrl.hierarchy.parameters import AgentParameters
from tf_hrl.hierarchy.stepping import Stack
from tf_hrl.parallel.collector import ParallelCollector
from tf_hrl.parallel.processes import Processes
from tf_hrl.training.collector import Collector
from tf_hrl.training.evaluation import Evaluator
from tf_hrl.training.offline import OfflineCollector
from tf_hrl.training.parameters import TaskParameters
from tf_hrl.training.players import StackPlayer
from tf_hrl.training.recorded import add_recorded
from tf_hrl.training.snapshot import Arrays

_LOG = logging.getLogger(__name__)


class Assembly(NamedTuple):
    """The state of training, and what was found out while making it."""

    collector: Collector
    estimates: Estimates
    dataset_digest: Arrays
    dataset_summary: str | None


def assemble(
    agents: Sequence[AgentParameters],
    steps_limits: Sequence[int | str | None],
    env_params: EnvironmentParameters,
    dataset: DatasetParameters,
    task: TaskParameters,
    check_goals_every_step: bool,
    processes: Processes | None,
    stop: Callable[[], None],
) -> Assembly:
    """Builds the levels on their environments, and refuses whatever does not fit."""
    if dataset.path and (env_params.events or env_params.controllers):
        raise UsageError(
            "A dataset does not say which events held or which controller ran, so it cannot teach "
            "Subtasks or Skills. Train without it, or give it to a flat agent."
        )
    episodes = recorded.read_if_needed(dataset, agents, env_params, bool(processes))
    wanted = recorded.offline_task(env_params, episodes) if dataset.offline else env_params
    env = make_batch(wanted, wanted.num_envs, whole=not dataset.offline)
    with ExitStack() as on_failure:
        on_failure.callback(env.close)
        if not (processes or dataset.offline):
            spread_if_slow(env)
        episodes = episodes and fitted(episodes, env)
        if episodes and dataset.offline:
            recorded.check_goal(env, env_params)
        limits, env_params = limits_for(steps_limits, env), reading_as(env, env_params)
        steps = partial(recorded.as_rollout, dataset, episodes, env) if dataset.path else None
        agents, estimates = complete_directives(
            agents, limits, env, env_params, task.seed, steps, dataset.offline
        )
        if dataset.offline:  # Nothing is ever added to their own replay.
            agents = [replace(each, memory_size=1) for each in agents]
        keras.utils.set_random_seed(task.seed % 2**32)
        stack = Stack(
            build_levels(agents, limits, env), env_params.end_goal, check_goals_every_step
        )
        collector: Collector
        if processes and env.has_idle_steps:
            raise UsageError(
                "Several processes cannot keep step on vector environments that reset on the next "
                "step. Give the one environment more copies, in place of train.workers."
            )
        if processes:
            collector = ParallelCollector(stack, wanted, task, processes, stop)
        else:
            kind = OfflineCollector if dataset.offline else Collector
            collector = kind(stack, wanted, task.seed, task.eager)
        if episodes and collector.recorders:
            add_recorded(collector, episodes, dataset, task.seed)
        on_failure.pop_all()
    return Assembly(
        collector, estimates, recorded.digest_of(episodes), str(episodes) if episodes else None
    )


def reading_as(env: BatchedEnvironment, wanted: EnvironmentParameters) -> EnvironmentParameters:
    """The parameters with what a trial of `env` chose, so that every batch reads alike."""
    return replace(wanted, **env.chosen_settings())


def make_evaluator(
    collector: Collector,
    env_params: EnvironmentParameters,
    length: StepUnit,
    like: BatchedEnvironment | None = None,
) -> Evaluator:
    """Makes what plays the collector's levels. It may borrow `like`, if that is the only copy."""
    evaluator = Evaluator(
        StackPlayer(collector.stack), env_params, length, collector.eager, like=like
    )
    subject = "EnvironmentParameters.eval_kwargs" if like else "The environment to evaluate on"
    try:
        check_fits(evaluator.env, collector.env, subject)
    except UsageError:
        evaluator.env.close()
        raise
    # A limit inside wrappers has a cap too, in case they overrule it.
    if evaluator.cap is not None and (evaluator.env.max_frames or math.inf) > evaluator.cap:
        _LOG.warning(
            "The environment has no sure time limit, so evaluation cuts an episode off after "
            f"{evaluator.cap:,} steps (EnvironmentParameters.max_eval_frames)."
        )
    return evaluator


def check_fits(env: BatchedEnvironment, trained_on: BatchedEnvironment, subject: str) -> None:
    """Refuses an environment whose observations or actions are not those of training."""
    specs = [(x.observation_spec, x.action_spec) for x in (env, trained_on)]
    if specs[0] != specs[1]:
        raise UsageError(
            f"{subject} changes the shape of the observations or actions. Evaluation needs those "
            "of training."
        )
