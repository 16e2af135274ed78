"""What an environment keeps between episodes, such as a curriculum."""

from contextlib import closing

import numpy as np
import pytest

from tests.cases.field_cases import Lessons
from tests.envs.stepping import assert_same, batch, step
from tf_hrl.core.errors import UsageError


class SavedLessons(Lessons):
    def get_checkpoint(self):
        return {"episodes": np.int64(self.episodes), "more": [np.eye(2, dtype=np.float32), "text"]}

    def set_checkpoint(self, state):
        np.testing.assert_array_equal(state["more"][0], np.eye(2, dtype=np.float32), strict=True)
        self.episodes = state["episodes"]


def steps(env, count):
    return [step(env, index % 4) for index in range(count)]


@pytest.mark.parametrize("processes", [1, 2])
def test_a_resumed_curriculum_goes_on_as_an_unbroken_one(processes, caplog):
    options = {"rows": 2, "max_frames": 2}
    env = batch(SavedLessons, **options)
    env.reset(0)
    steps(env, 79)  # into the last episode of the first lesson
    with closing(batch(SavedLessons, processes=processes, **options)) as resumed:
        assert resumed.replay(env.get_record()) is None
        assert_same(taken := steps(resumed, 12), steps(env, 12))
    assert max(x.reward.max() for x in taken) == 2
    assert not caplog.messages


def test_without_the_hook_a_resume_says_what_is_lost(caplog):
    env = batch(Lessons, max_frames=2)
    env.reset(0)
    steps(env, 90)
    assert step(env, env.model.internal_env.answer).reward == 2
    restarted, _ = batch(Lessons, max_frames=2).replay(env.get_record())
    assert restarted.all()  # The same action now pays less.
    assert "such as a curriculum, starts again" in caplog.text


def test_neither_trials_nor_evaluations_advance_it():
    env = batch(SavedLessons, max_frames=1)
    lessons = env.model.internal_env
    assert lessons.episodes == 0
    env.reset(0)
    steps(env, 5)
    borrowed = env.borrow()
    for _ in range(2):
        borrowed.reset(1)
        assert lessons.episodes == 1
        steps(borrowed, 9)
    env.restart()
    assert lessons.episodes == 7


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"get_checkpoint": lambda self: 1}, r"needs set_checkpoint\(state\) too"),
        ({"get_checkpoint": lambda self: self, "set_checkpoint": print}, "cannot hold"),
    ],
)
def test_a_hook_that_cannot_work_is_refused_at_the_start(methods, message):
    with pytest.raises(UsageError, match=message):
        batch(type("Hooked", (Lessons,), methods))
