"""Phases, evaluation and settings."""

import dataclasses
import functools

import numpy as np
import pytest

from tests import toys
from tf_hrl.agents import TD3Agent
from tf_hrl.core.errors import UsageError
from tf_hrl.envs import on_termination
from tf_hrl.filters import ObservationNormalization
from tf_hrl.graph import (
    AgentParameters,
    BasicRLGraphManager,
    EnvironmentEpisodes,
    EnvironmentParameters,
    EnvironmentSteps,
    HRLGraphManager,
    PresetValidationParameters,
    ScheduleParameters,
    TaskParameters,
    TrainingSteps,
    VisualizationParameters,
)
from tf_hrl.hierarchy import GoalSpace, HindsightGoals

TWO = toys.scripted_levels([100])


@pytest.mark.parametrize(
    ("given", "limits"),
    [(3, (3, 3)), (EnvironmentSteps(3), (3, 3)), ([EnvironmentSteps(1), None], (1, None))],
)
def test_one_limit_serves_all_levels_or_each_has_its_own(given, limits):
    assert HRLGraphManager(TWO, consecutive_steps_to_run_each_level=given).steps_limits == limits


@pytest.mark.parametrize(
    ("levels", "limits", "message"),
    [
        (TWO, [1, 2, 3], "3 limits for 2 levels.*level_0 to level_1"),
        (TWO, [1, 0], "level_1: .*at least 1"),
        (TWO, EnvironmentSteps(0), "level_0: .*at least 1"),
        (TWO, [1, 2.5], "level_1: .*whole number"),
        (TWO, "10", "whole number"),
        (TWO, EnvironmentEpisodes(1), "a number or EnvironmentSteps"),
        (TWO[:1], 1, "two or more levels.*BasicRLGraphManager"),
    ],
)
def test_wrong_levels_and_limits_are_refused_at_once(levels, limits, message):
    with pytest.raises(UsageError, match=message):
        HRLGraphManager(levels, consecutive_steps_to_run_each_level=limits)


@pytest.mark.parametrize(
    ("limits", "wanted"),
    [
        ([1, "auto"], [{"discount": 1 - 1 / 8}, {"step limit": 8, "discount": 1 - 1 / 8}]),
        ([1, 16], [{"discount": 1 - 1 / 4}, {"discount": 1 - 1 / 16}]),
        ([1, "auto", "auto"], [{"discount": 0.75}, *[{"step limit": 4, "discount": 0.75}] * 2]),
    ],
)
def test_auto_limits_and_discounts_follow_from_the_time_limit(limits, wanted):
    agent = functools.partial(TD3Agent, hidden_sizes=[2], discount="auto")
    goals = [None, *[GoalSpace([0], low=-1, high=1)] * (len(limits) - 1)]
    levels = [AgentParameters(agent, in_action_space=x, memory_size=64) for x in goals]
    task = EnvironmentParameters("tf_hrl/PointMaze-v0", max_frames=64)
    graph = HRLGraphManager(levels, task, consecutive_steps_to_run_each_level=limits)
    chosen = graph.create_graph(TaskParameters(eager=True)).auto_settings()
    assert list(chosen.values()) == wanted


def test_building_changes_no_parameters_and_levels_share_no_state():
    normalise, goals, hindsight = ObservationNormalization(), GoalSpace([0]), HindsightGoals()
    level = toys.level(
        toys.Scripted, input_filter=[normalise], in_action_space=goals, relabellers=[hindsight]
    )
    before = [dict(vars(goals)), dict(vars(hindsight))]
    graph = toys.build([level, level], toys.Counter, limits=[1, 3], end_goal=[9])
    graph.heatup(3)
    assert [vars(goals), vars(hindsight)] == before
    assert normalise.weights == []
    assert [x.input.late["observation"][0].count.numpy() for x in graph.levels] == [2, 4]
    with pytest.raises(dataclasses.FrozenInstanceError):
        level.frozen = True


def test_each_evaluation_row_plays_its_share_so_short_episodes_are_not_favoured():
    env = toys.counter("tensor", [1, 2, 9])
    options = {"num_envs": 3, "max_frames": 4, "success_fn": on_termination}
    line = toys.build(TWO, env, limits=2, **options).evaluate(EnvironmentEpisodes(3))
    assert line["episodes"] == 3
    assert line["return_mean"] == pytest.approx((1 + 3 + 10) / 3)
    assert line["success_rate"] == pytest.approx(2 / 3)


class Flicker(toys.GymCounter):
    def step(self, action):
        *result, _ = super().step(action)
        t = self.state[0]
        return *result, {"is_success": self.state[0] == 2, "odd": {"t": t} if t % 2 else {}}


@pytest.mark.parametrize(("length", "last", "any_step"), [(1, 0, 0), (2, 1, 1), (3, 0, 1)])
def test_success_is_counted_on_the_last_step_and_on_any(length, last, any_step):
    graph = toys.build(TWO[:1], Flicker, kwargs={"length": 1}, eval_kwargs={"length": length})
    line = graph.evaluate(EnvironmentEpisodes(2))
    assert (line["success_rate"], line["success_rate_any_step"]) == (last, any_step)


def test_training_forgets_a_success_with_its_episode_and_logs_the_numbers_that_are_named():
    graph = toys.build(TWO[:1], Flicker, kwargs={"length": 3}, log_info=["odd/t"])
    graph.heatup(3)
    toys.simulator(graph).length = 1
    graph.heatup(1)
    metrics = graph.collector.figures()
    assert (metrics["success_rate"], metrics["success_rate_any_step"]) == (0, 0.5)
    assert (metrics["info/odd/t"], metrics["info/odd/t/last"]) == (pytest.approx(5 / 3), 2)
    line = graph.evaluate(EnvironmentEpisodes(1))
    assert PresetValidationParameters("info/odd/t/last").value(line) == 3


@pytest.mark.parametrize("kind", ["tensor", "gymnasium"])
def test_evaluation_of_an_endless_environment_stops_at_a_stated_cap(kind, caplog):
    graph = toys.build(TWO[:1], toys.counter(kind), max_eval_frames=4)
    line = graph.evaluate(EnvironmentEpisodes(1))
    assert (line["episode_length"], line["cut_off_share"], line["success_rate"]) == (4, 1, None)
    assert "success_rate_any_step" not in line
    assert "cuts an episode off after 4 steps" in caplog.text


def test_lines_fall_at_fixed_steps_and_max_steps_is_kept_to_within_a_batched_step():
    graph = BasicRLGraphManager(
        TWO[0],
        EnvironmentParameters(toys.Counter, num_envs=3, max_frames=2),
        ScheduleParameters(3, 10**6, 9, 1),
        VisualizationParameters(log_every_steps=6),
    ).create_graph(TaskParameters(eager=True))
    lines = toys.Lines()
    assert graph.improve([lines], max_steps=14)
    assert [(line["phase"], line["env_steps"]) for line in lines] == [
        ("train", 6),
        ("train", 12),
        ("eval", 12),
        ("train", 15),
        ("eval", 15),
    ]
    assert [line["return_mean"] for line in lines] == [3, 3, 3, None, 3]


@pytest.mark.parametrize(("threshold", "steps"), [(0, 2), (0.5, 6)])
def test_the_stop_condition_judges_the_real_environment_even_at_a_mark_of_zero(threshold, steps):
    graph = HRLGraphManager(
        TWO,
        EnvironmentParameters(toys.Counter, max_frames=2, success_fn=on_termination),
        ScheduleParameters(0, TrainingSteps(3), TrainingSteps(1), 1),
        preset_validation_params=PresetValidationParameters("success_rate", threshold),
    )
    graph.create_graph(TaskParameters(eager=True, apply_stop_condition=True)).improve()
    assert graph.env_steps == steps


def test_a_mark_is_compared_with_the_true_mean():
    mark = PresetValidationParameters(threshold=-200)
    assert [mark.passes({"return_mean": x}) for x in (-900, -200, None)] == [False, True, False]
    assert PresetValidationParameters(threshold=0.99).passes({"return_mean": np.float32(0.9899999)})
    line = {"levels": [{"name": "level_0"}, {"name": "level_1", "reach_rate": 0.5}]}
    assert PresetValidationParameters("level_1/reach_rate").value(line) == 0.5


def test_stop_ends_improve_and_the_next_call_goes_on():
    class Stopper(toys.Lines):
        def on_metrics(self, graph, line):
            graph.stop()

    schedule = ScheduleParameters(0, 4, 2, 1)
    graph = toys.build(TWO[:1], toys.Counter, schedule=schedule, max_frames=1)
    assert (graph.improve([Stopper()]), graph.env_steps) == (False, 2)
    assert (graph.improve(), graph.env_steps) == (True, 4)
