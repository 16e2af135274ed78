"""The preset `auto`: reads a task, and puts a general preset in its own place."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from tf_hrl.api.check import holding_notes
from tf_hrl.api.dependence import gain_from_the_past, pays_only_for_effort
from tf_hrl.api.random_play import RandomPlayer
from tf_hrl.config.building import Builder
from tf_hrl.config.presets import AUTO, presets
from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import plan_config
from tf_hrl.config.statements import Config
from tf_hrl.core.actions import MixedActions, is_continuous
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import is_goal_dict
from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.factory import make_batch
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.graph.building import complete_directives
from tf_hrl.hierarchy.directives import desired_leaves, size_of
from tf_hrl.hierarchy.parameters import AgentParameters
from tf_hrl.hierarchy.relay import Relay

_EPISODES = 20
_MOSTLY = 0.8  # of random episodes, which all have one return where the reward is rare
_AT_ONCE = 5  # steps
_MOST_PLANNED = 3  # numbers in a goal
_LONGEST_FLAT = 200  # steps in an episode; in longer ones, a goal may be far for `relay`
_HIDDEN, _PERHAPS_HIDDEN = 0.75, 0.02  # gains from the past; by luck one is under 0.01
_ENV = "EnvironmentParameters.env"


class Choice(NamedTuple):
    """The presets that may suit a task, with the likeliest first, and the reason."""

    presets: Sequence[str]
    reason: str

    def announce(self) -> None:
        print(f"auto takes the preset {self.presets[0]}.\n{self.reason}", flush=True)


def choice_for(config: Config, earlier: str | None = None) -> Choice | None:
    """Returns None unless the config has `auto` in it.

    A resumed run keeps its `earlier` choice, since random play might now lead to another.
    """
    if presets()[AUTO].resolve() not in config.files:
        return None
    if earlier:
        return Choice([earlier], "The run began with it.")
    names, reason = choose(config)
    # A binding for one preset's agent rules out the others.
    return Choice([x for x in names if _is_valid(with_preset(config, x))] or names[:1], reason)


def with_preset(config: Config, name: str) -> Config:
    """Returns the config with a preset in the place of `auto`."""
    own, chosen = presets()[AUTO].resolve(), read_config([name])
    is_kept = [x.location.path != own or x.setting == _ENV for x in config.bindings]
    ends = [len(chosen.bindings) + sum(is_kept[:end]) for end in config.file_ends]
    return dataclasses.replace(
        config,
        bindings=chosen.bindings + [x for x, y in zip(config.bindings, is_kept, strict=True) if y],
        files=[x for x in config.files if x != own] + chosen.files,
        file_ends=chosen.file_ends + ends,
    )


def _is_valid(config: Config) -> bool:
    try:
        plan_config(config)
    except UsageError:
        return False
    return True


def choose(config: Config) -> Choice:
    """Reads the task. No run's seed changes the answer."""
    if config.value("Skills.skills"):
        return Choice(["options"], "You have given skills to choose from.")
    if config.value("Subtasks.events"):
        return Choice(["subtasks"], "You have named the task's events.")
    if config.value("DatasetParameters.offline"):
        raise UsageError(
            "auto cannot tell what a dataset is to teach. Take flow_bc to repeat it, dqc_objects "
            "to put things in place, or planner_offline or dqc to reach any goal."
        )
    plan = plan_config(config, may_leave_unused=True)
    builder = Builder(plan)
    task = builder.build(plan.root).graph_manager.env_params
    one_copy = dataclasses.replace(task, num_envs=1, processes=1)
    with builder.locating_errors(), holding_notes(), closing(make_batch(one_copy, 1)) as env:
        return _for_goals(env, one_copy) or _for_rewards(
            env, bool(config.value("DatasetParameters.path"))
        )


def _for_goals(env: BatchedEnvironment, task: EnvironmentParameters) -> Choice | None:
    if not (is_goal_dict(env.observation_space) and is_continuous(env.action_space)):
        return None
    can_relabel = env.declared("compute_reward") is not None
    level = AgentParameters(learners=[Relay()])
    found = complete_directives([level], [1], env, task, seed=0)[1]["level_0/0"]
    can_plan = size_of(desired_leaves(env).values()) <= _MOST_PLANNED
    if found["effector"]:
        reason = "The goal is about an object, which moves when something else comes near it"
        if can_plan and ((env.max_frames or 0) > _LONGEST_FLAT or not can_relabel):
            return Choice(["planner_relay"], f"{reason}, and a graph can cover its places.")
        return Choice(["relay"], f"{reason}.") if can_relabel else None
    if can_plan:
        return Choice(["planner"], "The goal is a place of few numbers, so a graph can cover it.")
    return Choice(["her"], "The goal has too many numbers to plan over.") if can_relabel else None


def _read_reward(env: BatchedEnvironment, is_discrete: bool) -> tuple[str, str]:
    """Returns "fatal", "rare" or "dense", and what random play met."""
    play = RandomPlayer(env, seed=0).play(_EPISODES, patience=np.inf)
    episodes, most = play.episodes, _MOSTLY * len(play.episodes)
    ended = [x for x in episodes if x.ending == "terminated" and x.steps <= _AT_ONCE]
    if sum(x.total_reward < 0 for x in ended) >= most:  # as after a barred action
        return "fatal", "Random play ends at once with a penalty"
    same = Counter(x.total_reward for x in episodes).most_common(1)[0][1]
    if same >= most and (same > 1 or not np.ptp(play.rewards)):
        return "rare", f"{same} of {len(episodes)} random episodes have the same return"
    if not is_discrete and pays_only_for_effort(play):
        return "rare", "Random play meets only a cost of acting"
    if len(episodes) > 1:
        return "dense", "Random episodes differ in their return"
    return "dense", "The reward varies"


def _for_rewards(env: BatchedEnvironment, has_dataset: bool) -> Choice:
    is_mixed = isinstance(env.action_space, MixedActions)
    is_discrete = not (is_mixed or is_continuous(env.action_space))
    kind, reward = _read_reward(env, is_discrete)
    readings = [leaf.space for name, leaf in env.leaves.items() if name != env.mask_name]
    has_numbers = any(isinstance(space, spaces.Box) for space in readings)
    if kind == "rare" and not has_dataset:
        # Where a plain agent finds the reward too, the bonus for novelty only distracts.
        plain = ["ppo" if has_numbers else "dqn"] if is_discrete else ["ppo", "sac"]
        plain = ["pdqn"] if is_mixed else plain
        return Choice(["explore", *plain], f"{reward}, so the reward may be hard to find.")
    if is_mixed:
        return Choice(["pdqn"], f"{reward}, and actions mix choices with numbers.")
    gain = 0.0 if has_dataset else gain_from_the_past(env)
    if gain > _HIDDEN:
        reason = "The last steps say much of what comes next, so state is hidden."
        return Choice(["recurrent_ppo"], reason)
    if not is_discrete:
        if kind == "rare":
            return Choice(["qc"], f"{reward}, so the dataset has to show the way.")
        return Choice(["sac"], f"{reward}, and actions are continuous.")
    if has_dataset:
        return Choice(["dqn"], "Actions are discrete, and a dataset needs an off-policy agent.")
    if kind == "fatal":
        # PPO soon settles on the cheapest way to end, and so would win a brief race.
        return Choice(["recurrent_dqn", "dqn"], f"{reward}, which learned values can avoid.")
    if not has_numbers:
        reason = f"{reward}, and a few symbols may not show the whole state."
        return Choice(["recurrent_dqn", "dqn"], reason)
    if gain > _PERHAPS_HIDDEN:
        reason = "The last steps say a little of what comes next, as they do with noisy sensors."
        return Choice(["recurrent_ppo", "dqn", "recurrent_dqn"], reason)
    return Choice(["ppo", "dqn", "recurrent_dqn"], f"{reward}, and actions are discrete.")
