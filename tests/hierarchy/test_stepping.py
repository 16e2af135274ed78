import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import toys
from tf_hrl.core.tensors import clear, zeros
from tf_hrl.envs.factory import as_batch
from tf_hrl.filters import FrameStack
from tf_hrl.graph.building import build_levels
from tf_hrl.hierarchy import GoalList, LevelManager
from tf_hrl.hierarchy.stepping import Stack, ends_graph_step

STEPS = 12


def recursive_events(limits, offsets, length, every_step):
    """What Coach's recursion does in one environment: the set of events on each real step."""
    events, t = [set()], 0

    def run(depth, goals):
        """One run of a level. `goals` are those in force, its own last."""
        nonlocal t
        actions = 0
        while True:
            events[-1].add(("acts", depth, t, goals[-1] if goals else None))
            if depth < len(offsets):
                run(depth + 1, [*goals, t + offsets[depth]])
            else:
                t += 1
                events.append(set())
            actions += 1
            events[-2].add(("completes", depth))
            checked = goals if every_step else goals[-1:]
            if t == length or actions == limits[depth] or any(t >= goal for goal in checked):
                events[-2].add(("returns", depth))
                return

    while len(events) <= STEPS:
        run(0, [])
        t %= length
    return events[:STEPS]


def batched_events(limits, offsets, lengths, every_step):
    levels = build_levels(toys.scripted_levels(offsets, True), limits, as_batch(toys.Counter()))
    stack, rows = Stack(levels, check_goals_every_step=every_step), len(lengths)
    states, t = zeros(stack.state_spec, rows), np.zeros(rows, np.float32)
    events = [[set() for _ in range(STEPS)] for _ in lengths]

    def observe():
        return {"observation": tf.constant(np.stack([t, t], axis=1))}

    for step in range(STEPS):
        states, decisions = stack.decide(states, observe())
        for depth, (situation, _) in enumerate(decisions):
            for row in np.flatnonzero(situation.due):
                goal = situation.target.numpy()[row, 0] if depth else None
                events[row][step].add(("acts", depth, t[row], goal))
        t += 1
        over = tf.constant(t == lengths)
        states, outcomes = stack.advance(states, observe(), over)
        for depth, outcome in enumerate(outcomes):
            returns = outcome.ended if depth else ends_graph_step(outcome)
            for kind, mask in (("completes", outcome.completed), ("returns", returns)):
                for row in np.flatnonzero(mask):
                    events[row][step].add((kind, depth))
        states, t = clear(over, states), t % np.float32(lengths)
    return events


@settings(max_examples=20)
@given(
    levels=st.lists(
        st.tuples(st.sampled_from([2, 3, 1, 4, None]), st.sampled_from([100, 3, 5, 2, 1, 0])),
        min_size=1,
        max_size=4,
    ),
    lengths=st.lists(st.integers(1, 14).map(lambda n: 15 - n), min_size=1, max_size=4),
    every_step=st.booleans(),
)
def test_the_stepping_rule_equals_a_plain_recursion(levels, lengths, every_step):
    limits, offsets = [limit for limit, _ in levels], [offset for _, offset in levels[1:]]
    wanted = [recursive_events(limits, offsets, length, every_step) for length in lengths]
    assert batched_events(limits, offsets, lengths, every_step) == wanted


def test_a_run_without_a_limit_lasts_until_the_chosen_goal_or_the_episodes_end():
    class Chooser(toys.Scripted):
        def act(self, observation, exploration):
            return tf.cast(observation.vector[:, 0] > 0, tf.int64)

    levels = [toys.level(Chooser), toys.level(toys.Scripted, in_action_space=GoalList([3, 1], [0]))]
    graph = toys.build(levels, toys.counter("tensor", [6]), limits=[1, None])
    graph.train_and_act(6)
    rewards = np.array([[1, 2, 3], [4, 5, 6]]) @ 0.99 ** np.arange(3)  # Without a limit, by step.
    np.testing.assert_allclose(toys.stored(graph).reward, rewards, rtol=1e-6)
    worker = toys.stored(graph, 1)
    assert worker.reward.numpy().tolist() == [0, 0, 1, 0, 0, 0]
    assert worker.terminal.numpy().tolist() == [0, 0, 1, 0, 0, 1]
    seen = graph.levels[1].agent.batches[-1].observation.vector
    np.testing.assert_array_equal(seen[:, 2:], np.eye(2)[(seen[:, 0] >= 3).astype(int)])


def ends_run(agent, state, action, transition_type, environment_steps, num_episodes):
    """The n-th run of an episode lasts n real steps, and none goes past t = 5."""
    return (environment_steps > num_episodes) | (state[:, 0] == 5)


def test_a_predicate_ends_runs_in_training_and_in_the_export(tmp_path):
    top, middle, bottom = toys.scripted_levels([100, 50])
    middle = toys.level(middle.agent, in_action_space=toys.Milestone(), end_run_cond_fn=ends_run)
    graph = toys.build([top, middle, bottom], toys.counter("tensor", [10]), limits=[1, None, 1])
    graph.train_and_act(11)
    assert [entry[0] for entry in toys.transitions(graph)] == [0, 1, 3, 5, 9, 0]

    policy, given = toys.exported(graph, tmp_path), []
    for t in 2 * list(range(10)):
        policy.act([t, 0], is_first=t == 0)
        given.append(policy.directives["directive_1"][0] - 100)
    assert given == 2 * [0, 1, 1, 3, 3, 5, 5, 5, 5, 9]


def test_a_predicate_counts_real_steps_and_is_asked_only_between_a_levels_actions():
    top, middle, bottom = toys.scripted_levels([100, 50])
    middle = toys.level(
        middle.agent, in_action_space=toys.Milestone(), end_run_cond_fn=lambda *x: x[4] >= 3
    )
    graph = toys.build([top, middle, bottom], toys.Counter, limits=[1, 9, 2])
    graph.train_and_act(1)
    assert toys.transitions(graph) == [[0, 100, 10, 4, False]]


def test_a_frame_stack_holds_a_levels_own_decisions_and_restarts_with_each_run():
    levels = toys.scripted_levels([100], input_filter=[FrameStack(2)])
    graph = toys.build(levels, toys.Counter, limits=2)
    graph.train_and_act(4)
    top, bottom = (toys.stored(graph, index) for index in (0, 1))
    assert top.next_observation["observation"].numpy()[:, ::2].tolist() == [[0, 2], [2, 4]]
    assert bottom.observation["observation"].numpy()[:, ::2].tolist() == [
        [0, 0],
        [0, 1],
        [2, 2],
        [2, 3],
    ]


def test_levels_can_be_stacked_by_hand_on_a_plain_environment():
    top, bottom = toys.scripted_levels([100])
    worker = LevelManager({"agent_1": bottom}, toys.GymCounter(), None, 3, True, "level_1")
    manager = LevelManager([top], worker)
    assert manager.real_environment is worker.real_environment
    assert (manager.agent.name, worker.agent.name) == ("agent_0", "agent_1")
    assert manager.output(tf.ones([1, 1])).numpy().item() == toys.SPAN
    with pytest.raises(ValueError, match="level_0: A level holds one agent, not 2"):
        LevelManager([top, top], worker)
