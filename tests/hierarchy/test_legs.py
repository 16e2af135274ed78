"""What lets the stock planner walk: a safe strength, goals at any distance, and early resets."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tf_hrl
from tests import toys
from tests.commands import command
from tf_hrl.core.errors import UsageError
from tf_hrl.filters import ActionRescale
from tf_hrl.graph.building import describe_estimates
from tf_hrl.hierarchy import GoalSpace, RandomGoals, Stall
from tf_hrl.serving import load_policy


class Tippy(gymnasium.Env):
    """A push beyond `tips_at` may throw it over for good, after which it only shuffles."""

    action_space = spaces.Box(0, 20, (2,))

    def __init__(self, tips_at=0.45, unit=1.0):
        self.tips_at, self.unit = tips_at, unit
        sizes = {"observation": 4, "achieved_goal": 2, "desired_goal": 2}
        self.observation_space = spaces.Dict(
            {name: spaces.Box(-np.inf, np.inf, (n,)) for name, n in sizes.items()}
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.is_up = np.zeros(2), True
        return self.seen(), {}

    def step(self, action):
        push = action / 10 - 1
        self.is_up &= not (np.abs(push).max() > self.tips_at and self.np_random.random() < 0.01)
        self.place += push * (0.1 if self.is_up else 0.02)
        return self.seen(), 0.0, False, False, {}

    def seen(self):
        height, noise = self.np_random.normal([0.6 if self.is_up else 0.2, 0], 0.05)
        parts = [noise, self.place[1], height, self.place[0]], self.place, [1, 1]
        keys = "observation", "achieved_goal", "desired_goal"
        return {
            key: np.float32(self.unit) * np.float32(x) for key, x in zip(keys, parts, strict=True)
        }


gymnasium.register("Tippy-v0", Tippy, disable_env_checker=True)


def tipping(strength="auto", output_filter=None, **options):
    level = toys.level("td3", strength=strength, output_filter=output_filter)
    return toys.build([level], partial(Tippy, **options), eager=False, max_frames=300)


@pytest.mark.parametrize("unit", [1.0, -1e-4])
def test_the_strength_is_one_step_below_the_first_that_keeps_it_up(unit):
    graph = tipping(unit=unit)
    assert graph.estimates == {"level_0/actions": {"strength": 0.22}}  # It stays up at 0.6 * 0.6.
    output = graph.levels[0].output
    np.testing.assert_allclose(output(tf.constant([[-1.0, 1.0]])), [[7.8, 12.2]], 1e-6)
    np.testing.assert_allclose(output.inverse(tf.constant([[11.1, 20.0]])), [[0.5, 1]], 1e-5)
    (line,) = describe_estimates(graph.estimates, graph.levels)
    assert line.startswith("Estimated the strength of level_0: 22% of the actions' range")


@pytest.mark.parametrize(
    "options",
    [{"tips_at": 1.0}, {"tips_at": 0.0}, {"output_filter": [ActionRescale(5, 15)]}],
    ids=["never falls", "always falls", "scaled by hand"],
)
def test_where_acting_gently_is_no_help_it_keeps_its_strength(options):
    graph = tipping(**options)
    assert graph.levels[0].parameters.strength == 1
    assert describe_estimates(graph.estimates, graph.levels) == []


def test_a_strength_is_refused_for_choices_and_beyond_one():
    with pytest.raises(UsageError, match="strength is for continuous actions"):
        toys.build([toys.level("dqn", strength=0.5)], "CartPole-v1")
    with pytest.raises(UsageError, match=r"AgentParameters\.strength"):
        toys.level("td3", strength=2)


def test_the_strength_is_kept_by_the_export_a_resumed_run_and_one_that_starts_from_it(tmp_path):
    settings = {"EnvironmentParameters.max_frames": 300, "ScheduleParameters.evaluation_steps": 0}
    settings |= {"ScheduleParameters.heatup_steps": 80, "train.report": False}
    flags = [f"--gin_param={name} = {x}" for name, x in settings.items()]
    flags += ["--gin_file=planner", f"--env={__name__}:Tippy-v0", f"--root_dir={tmp_path}"]
    assert command("train", *flags, "--max_steps=400") == 0
    assert "level_1/AgentParameters.strength = 0.22" in (tmp_path / "config.gin").read_text()
    assert command("train", *flags, "--max_steps=400") == 0
    policy, seen = load_policy(tmp_path), Tippy().reset(seed=0)[0]
    action = policy.act({key: x[None] for key, x in seen.items()}, is_first=True)
    assert np.abs(np.asarray(action) - 10).max() <= 2.2001
    settings |= {"train.init_from": str(tmp_path)}
    with closing(tf_hrl.Model("planner", partial(Tippy, tips_at=1.0), 1, settings)) as model:
        assert model.graph.levels[1].parameters.strength == 0.22


def worker(**options):
    goals = GoalSpace([0], -10, 10, relative=True, reward="progress")
    return [
        toys.level("td3", updates_per_step=0),
        toys.level("td3", in_action_space=goals, **options),
    ]


@pytest.mark.parametrize("env", [toys.Counter, toys.GymCounter])
@pytest.mark.parametrize(("radius", "length"), [(1.0, 7), (0.45, 12)])
def test_an_episode_that_stays_in_one_place_is_cut_off_and_not_ended(env, radius, length):
    # t grows by 1 a step, so it leaves a radius of 4.5 in five steps, and one of 10 too late.
    graph = toys.build(
        worker(learners=[Stall(6, radius)], updates_per_step=0), env, 3, max_frames=12
    )
    graph.heatup(24)
    stored = toys.stored(graph, 1)
    times = stored.next_observation["observation"][:, 0].numpy().tolist()
    assert times[: 2 * length] == 2 * [*range(1, length + 1)]
    assert not stored.terminal.numpy().any()


def test_a_stall_needs_a_goal_space():
    with pytest.raises(UsageError, match="Stall needs a GoalSpace"):
        toys.build([toys.level("td3", learners=[Stall()])], toys.Counter)


def test_random_goals_fill_the_bounds_about_the_start_and_are_scored_anew():
    graph = toys.build(worker(relabellers=[RandomGoals(1.0)], updates_per_step=0), toys.Counter, 3)
    graph.heatup(30)
    trainer, drawn = graph.collector.trainers["level_1"], []
    for _ in range(30):
        sample = trainer.draw()
        trainer.updates.assign_add(1)
        batch = trainer.score(sample.experience, sample.stored)
        drawn += (way := (batch.target - batch.achieved)[:, 0].numpy()).tolist()
        np.testing.assert_allclose(batch.reward, np.abs(way) - np.abs(way - 1), atol=1e-4)
    np.testing.assert_allclose(np.quantile(drawn, [0, 0.5, 1]), [-10, 0, 10], atol=1.5)


@pytest.mark.parametrize(("relative", "width"), [(True, 4 + 2), (False, 4 + 2 + 2)])
def test_only_a_relative_goal_can_hide_the_position(relative, width):
    goals = GoalSpace(low=-1, high=1, relative=relative, periods=[0, 0], hide_achieved=True)
    graph = toys.build([toys.level("td3"), toys.level("td3", in_action_space=goals)], Tippy, 3)
    assert graph.levels[1].agent.spaces.observation.vector.shape == (width,)


@pytest.mark.parametrize("env", ["tf_hrl/BlockMaze-v0", "gymnasium_robotics:FetchPush-v4"])
def test_an_object_that_lies_still_has_not_fallen(env):
    graph = toys.build([toys.level("td3", strength="auto")], env, eager=False, seed=100)
    assert graph.levels[0].parameters.strength == 1
