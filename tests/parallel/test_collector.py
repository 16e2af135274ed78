"""This process is the chief, and one real other process builds each graph with it."""

import contextlib
import dataclasses
import sys
from functools import partial

import numpy as np
import psutil
import pytest
from gymnasium import spaces

from tests.hierarchy.test_learners import Summing
from tests.hierarchy.test_planning import Rooms, planning_levels
from tests.toys import SMALL_AGENTS, Counter, Lines, Milestone, Scripted, changed, level
from tf_hrl.core.errors import UsageError
from tf_hrl.filters import ObservationNormalization, RewardNormalization
from tf_hrl.graph import (
    BasicRLGraphManager,
    EnvironmentParameters,
    HRLGraphManager,
    ScheduleParameters,
    TaskParameters,
)
from tf_hrl.parallel import collector
from tf_hrl.parallel.processes import Processes
from tf_hrl.training.snapshot import with_prefix

LENGTHS = (100, 2)  # of each process's episodes, so that their managers act at different rates
SCHEDULE = ScheduleParameters(0, 10**6, 10**6, 0)


def ppo(*arguments, **named):
    return SMALL_AGENTS["ppo"](*arguments, rollout_steps=3, **named)


def flat(index, agent="dqn", **options):
    task = partial(Counter, [LENGTHS[index]], actions=spaces.Discrete(2))
    filters = [ObservationNormalization(), RewardNormalization()]
    parameters = level(agent, input_filter=filters, **options)
    return BasicRLGraphManager(parameters, EnvironmentParameters(task), SCHEDULE)


def observing(index):
    return flat(index, learners=[Summing()])


def two_levels(index, manager="td3"):
    levels = [level(manager), level(partial(Scripted), in_action_space=Milestone(), frozen=True)]
    env = EnvironmentParameters(partial(Counter, [LENGTHS[index]]))
    return HRLGraphManager(levels, env, SCHEDULE, None, [1, 6])


def planning(index):
    levels = planning_levels(max_nodes=16)
    return HRLGraphManager(levels, EnvironmentParameters(Rooms), SCHEDULE, None, [1, 2])


class LeftError(Exception):
    pass


def leave():
    raise LeftError


def follow_each_graph(processes):
    while True:
        make, task = processes.scatter([])
        graph = make(1).create_graph(TaskParameters(**task, seed=1), processes)
        graph.collector.leave = leave
        with contextlib.suppress(LeftError):
            graph.follow()


@pytest.fixture(scope="module")
def processes():
    with contextlib.closing(Processes.start(2, follow_each_graph)) as started:
        yield started


@pytest.fixture
def together(processes):
    def build(make, **task):
        task = {"eager": True, "average_every": 4} | task
        processes.scatter([None, (make, task)])
        return make(0).create_graph(TaskParameters(**task), processes)

    yield build
    with processes.ordering("leave"):
        pass


def differing_weights(graph):
    state, weights = graph.get_state(), graph.get_weights()
    theirs = with_prefix(state, "worker_1/")
    return changed(weights, {name: theirs[name] for name in weights})


def test_processes_with_other_seeds_start_from_the_chiefs_weights(together):
    assert differing_weights(together(flat)) == []


def test_processes_that_measure_from_different_origins_are_refused(together):
    graph = together(flat)
    env = graph.collector.env
    env.parameters = dataclasses.replace(env.parameters, origins={"reward": 1e9})
    with pytest.raises(UsageError, match="Set EnvironmentParameters.origins"):
        graph.set_weights(graph.get_weights())


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere only root may list sockets.")
def test_no_process_of_a_run_has_a_socket(together):
    def sockets(process):
        return {x for x in process.net_connections("all") if x.laddr or x.status == "LISTEN"}

    chief = psutil.Process()
    before = sockets(chief)
    together(flat).improve(max_steps=8)
    others = [x for x in chief.children() if "parallel.processes" in x.cmdline()[-1]]
    assert [x.net_connections("all") for x in others] == [[]]
    assert sockets(chief) <= before


@pytest.mark.parametrize(
    ("make", "steps", "eager"),
    [(two_levels, 24, True), (partial(two_levels, manager=ppo), 24, False)],
    ids=["off_policy", "on_policy"],
)
def test_managers_that_act_at_different_rates_end_with_one_policy(together, make, steps, eager):
    graph = together(make, eager=eager)
    before = graph.get_weights()
    graph.improve(max_steps=steps)
    assert any(name.endswith("/weights") for name in changed(before, graph.get_weights()))
    # Each process counts its own updates.
    assert [name for name in differing_weights(graph) if not name.endswith("/steps")] == []


def test_a_round_that_is_cut_short_still_joins_counts_metrics_and_statistics(together):
    graph, lines = together(flat), Lines()
    graph.improve([lines], 12)
    assert (lines[-1]["env_steps"], lines[-1]["levels"][0]["updates"]) == (12, 6)
    # Only the second process has ended episodes: three, which pay 1 + 2.
    assert (lines[-1]["episodes"], lines[-1]["return_mean"]) == (3, 3)
    samples = [*range(7), 0, 1, 0, 1, 0, 1, 0]
    (filters,) = graph.levels[0].input.late.values()
    moments = [x[0] for x in filters[0].moments()]
    np.testing.assert_allclose(moments, [len(samples), np.mean(samples), np.var(samples)])
    assert differing_weights(graph) == []


def test_a_state_from_within_a_round_goes_on_as_if_unbroken(together, monkeypatch):
    class Keep(Lines):
        def on_finish(self, graph):
            self.state = graph.get_state()

    graph = together(observing)
    first, middle, unbroken, resumed = graph.get_state(), Keep(), Keep(), Keep()
    graph.improve([unbroken], 16)
    graph.set_state(first)
    graph.improve([middle], 10)
    monkeypatch.setattr(collector, "SECONDS_PER_CALL", 0)
    graph.set_state(middle.state)
    assert differing_weights(graph)
    graph.improve([resumed], 16)
    assert changed(unbroken.state, resumed.state) == differing_weights(graph) == []


@pytest.mark.parametrize(("make", "steps"), [(flat, 256), (partial(flat, agent=ppo), 3)])
def test_by_default_they_average_after_256_updates_or_one_rollout(together, make, steps):
    assert together(make, average_every="auto").collector.round_length == steps


def test_every_copy_of_a_learner_observes_the_actions_of_all_processes(together):
    graph = together(observing)
    graph.improve(max_steps=12)
    assert float(graph.levels[0].learners[0].total) == (1 + 2 + 3 + 4 + 5 + 6) + 3 * (1 + 2)
    assert differing_weights(graph) == []


def test_all_processes_build_one_planners_graph_from_the_steps_of_all(together):
    graph = together(planning)
    graph.improve(max_steps=16)
    assert int(graph.levels[0].graph.successes.numpy().sum()) == 16
    assert differing_weights(graph) == []
