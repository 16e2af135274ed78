"""How many copies of an environment are made, and getting by with one."""

import random
from functools import partial

import gymnasium
import numpy as np
import pytest

from tests import toys
from tests.envs.simulators import Exclusive, Wheel
from tests.envs.stepping import assert_same, batch, play, step
from tf_hrl.api.instances import as_env
from tf_hrl.core import resources
from tf_hrl.core.errors import UsageError
from tf_hrl.envs.factory import SecondCopyError, make_batch, make_or_borrow
from tf_hrl.envs.tasks.point_maze import PointMaze


def test_a_batch_makes_only_its_rows_and_another_like_it_tries_nothing_out():
    made = []

    class Counted(Wheel):
        default_eval_kwargs = {"length": 9}

        def __init__(self, **options):
            super().__init__(**options)
            made.append(self)

    env = batch(Counted, rows=2)
    other = make_batch(env.parameters, 2, evaluation=True, like=env)
    assert [(copy.length, bool(copy.seeds)) for copy in made] == [(3, 1), (3, 1), (9, 0), (9, 0)]
    assert other.mask_name == env.mask_name == "action_mask"
    assert make_batch(env.parameters, 1, evaluation=True).declared("length") == 9


@pytest.mark.parametrize("num_envs", [1, 4])
def test_arguments_that_evaluation_cannot_take_are_refused(num_envs):
    def make(length=3):
        return Wheel(length=[length][length < 0])

    env = batch(make, num_envs, eval_kwargs={"length": -1})
    with pytest.raises(UsageError, match="evaluation's length raised IndexError.*eval_kwargs"):
        make_or_borrow(env.parameters, 3, env, evaluation=True)


def test_the_only_copy_is_lent_to_evaluation_only_if_that_wants_the_same_task(tmp_path):
    class Harder(Exclusive):
        default_eval_kwargs = {"lock": tmp_path / "lock"}

    env = batch(partial(Harder, lock=tmp_path / "lock"))
    with pytest.raises(UsageError, match="cannot have a copy with its own lock.*eval_kwargs = {}"):
        make_or_borrow(env.parameters, 2, env, evaluation=True)
    env.close()
    env = batch(partial(Harder, lock=tmp_path / "lock"), eval_kwargs={})
    lent, is_borrowed = make_or_borrow(env.parameters, 2, env, evaluation=True)
    assert (lent.model, is_borrowed) == (env.model, True)


def test_a_factory_that_cannot_take_the_tasks_evaluation_arguments_is_told_the_way_out():
    env = batch(lambda: PointMaze())
    with pytest.raises(UsageError, match="a copy with its own target.*eval_kwargs = {}"):
        make_or_borrow(env.parameters, 2, env, evaluation=True)


@pytest.mark.parametrize("make", [PointMaze, partial(gymnasium.make, "tf_hrl/PointMaze-v0")])
def test_an_instance_does_not_lose_the_arguments_of_its_evaluation(make):
    instance = as_env(make())
    env = batch(instance, **{k: x for k, x in instance.parameters.items() if k != "num_envs"})
    with pytest.raises(UsageError, match="target.*eval_kwargs = {}"):
        make_or_borrow(env.parameters, 2, env, evaluation=True)


def test_a_second_copy_that_fails_is_explained_and_the_first_is_closed(tmp_path):
    make = partial(Exclusive, tmp_path / "lock")
    with pytest.raises(SecondCopyError, match="FileExistsError.*set num_envs to 1"):
        batch(make, rows=2)
    env = batch(make)
    with pytest.raises(SecondCopyError):
        make_batch(env.parameters, 1, evaluation=True, like=env)
    env.borrow().close()
    assert (tmp_path / "lock").exists()
    env.close()
    assert not (tmp_path / "lock").exists()


def test_single_copy_never_tries_a_second():
    env = batch(iter([Wheel()]).__next__, single_copy=True)
    with pytest.raises(SecondCopyError, match="single_copy"):
        make_batch(env.parameters, 1, like=env)
    with pytest.raises(UsageError, match="Set num_envs to 1"):
        batch(Wheel, single_copy=True, num_envs=2)


class Holder(Wheel):
    def __init__(self, simulator):
        super().__init__()
        self.simulator = simulator


@pytest.mark.parametrize("around", [lambda env: env, gymnasium.Wrapper, Holder])
def test_copies_never_share_an_environment(around):
    make = partial(around, Wheel())
    with pytest.raises(SecondCopyError, match="gave the same Wheel twice"):
        batch(make, rows=2)
    env = batch(make)
    with pytest.raises(SecondCopyError, match="gave the same Wheel twice"):
        make_batch(env.parameters, 1, like=env)


def test_copies_share_another_object_with_a_step_only_if_that_is_declared_safe():
    class Engine:
        def step(self): ...

    class Safe(Holder):
        sharing_is_safe = True

    with pytest.raises(SecondCopyError, match="same Engine twice.*sharing_is_safe"):
        batch(partial(Holder, Engine()), rows=2)
    assert batch(partial(Safe, Engine()), rows=2).rows == 2


def test_copies_that_meet_in_a_global_are_refused_or_lent():
    world = {}

    class Global(Wheel):
        def turn(self):
            world["time"] = world["time"] + 1 if self.clock else 0
            return np.float32([world["time"] / 9]), {}

    with pytest.raises(SecondCopyError, match="plays differently whenever another is stepped"):
        batch(partial(Global, None), rows=2)
    env = batch(partial(Global, None))
    assert make_or_borrow(env.parameters, 3, env, evaluation=True)[1]


@pytest.mark.parametrize("draw", [np.random.random, random.random])
def test_each_copy_has_global_generators_of_its_own(draw):
    class Careless(Wheel):
        def turn(self):
            return np.float32([draw()]), {}

    def history(rows):
        env = batch(partial(Careless, None, 100), rows)
        first = env.reset(3)["observation"].numpy()[0, 0]
        return [first, *(step(env).observation["observation"][0, 0] for _ in range(80))]

    before = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
    assert history(1) == history(3)
    assert len(set(history(1))) == 81
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before  # noqa: NPY002


def test_after_a_loan_training_goes_on_with_the_seeds_that_were_next():
    lender, undisturbed = batch(Wheel), batch(Wheel)
    play(lender, lender.reset(5), 1)
    borrowed = lender.borrow()
    assert borrowed.model is lender.model
    play(borrowed, borrowed.reset(6), 4)
    wanted = play(undisturbed, undisturbed.reset(5), 9)[3:]
    assert_same(play(lender, lender.restart(), 6), wanted)


def test_a_tensor_task_lends_and_restarts_too():
    env = batch(toys.counter("tensor"), rows=2)
    env.reset(0)
    step(env)
    assert env.borrow().reset(0)["observation"].shape == [1, 2]
    assert not env.restart()["observation"].numpy().any()


@pytest.mark.parametrize("name", ["CartPole-v1", "tf_hrl/PointMaze-v0"])
def test_copies_that_cannot_fit_are_refused_at_once(name, monkeypatch):
    monkeypatch.setattr(resources, "available_bytes", lambda: 32 * 10**9)
    with pytest.raises(UsageError, match="10,000,000 copies.*EnvironmentParameters.num_envs"):
        batch(name, rows=10_000_000)
    assert batch(name, rows=2).size_in_bytes > 0


def test_the_size_of_large_copies_is_measured_on_the_first_few(monkeypatch):
    monkeypatch.setattr(resources, "available_bytes", lambda: 10**9)
    made = []

    def make():
        made.append(Holder(np.ones(5 * 10**6)))  # 40 MB
        return made[-1]

    with pytest.raises(
        UsageError, match="1,000 copies of the environment would take [34]\\d.\\d GB"
    ):
        batch(make, rows=1000)
    assert len(made) == 2


def test_seeding_once_seeds_each_copy_once_and_resumes_with_new_episodes():
    env, resumed = (batch(Wheel, rows=2, seed_once=True) for _ in range(2))
    play(env, env.reset(0), 7)
    restarted, _ = resumed.replay(env.get_record())
    assert restarted.all()
    copies = [x.internal_env for each in (env, resumed) for x in each.simulators.members]
    seeds = [[seed for seed in copy.seeds if seed is not None] for copy in copies]
    assert np.shape(seeds) == np.unique(seeds, axis=0).shape == (4, 1)
    env.reset(0)  # as each evaluation does, which has to play the same episodes
    assert [copy.seeds[-1] for copy in copies[:2]] == [each[0] for each in seeds[:2]]
