"""Flags that are wrong are corrected or refused, and honest data is left as it is."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cases import field_cases
from tests.datasets.files import saved
from tf_hrl.core.errors import UsageError
from tf_hrl.datasets.npz import read_npz
from tf_hrl.graph import DatasetParameters


def recording(lengths, limit=None, event=None, seed=0):
    """Walks in a square. Those that are shorter than `limit` terminate."""
    rng, rows = np.random.default_rng(seed), []
    for length in lengths:
        place = rng.uniform(-1, 1, 2)
        for step in range(1, length + 1):
            action = rng.uniform(-1, 1, 2)
            after = place + 0.05 * action
            after = event(after, step, rng) if event else after
            ends = step == length and length != (limit or length)
            rows.append((place, after, action, 1.0, ends, step == length and not ends))
            place = after
    keys = ("observations", "next_observations", "actions", "rewards", "terminals", "timeouts")
    return dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))


def played(name, steps=3000, **kwargs):
    env, rows = gymnasium.make(name, **kwargs), []
    env.action_space.seed(0)
    before, _ = env.reset(seed=0)
    for _ in range(steps):
        after, reward, terminated, truncated, _ = env.step(action := env.action_space.sample())
        rows.append((before, after, action, reward, terminated, truncated))
        before = env.reset()[0] if terminated or truncated else after
    return dict(zip(EVEN, map(np.array, zip(*rows, strict=True)), strict=True))


EVEN = recording([30] * 40)
UNEVEN = recording(np.random.default_rng(1).integers(8, 60, 80).clip(max=40), limit=40)


def moved(flags, by):
    return np.pad(flags, abs(by))[abs(by) - by :][: len(flags)]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ends")

    def read(arrays, has_next=False, how="auto", **changes):
        changes |= {} if has_next else {"next_observations": None}
        return read_npz(saved(folder, arrays, **changes), DatasetParameters(episode_ends=how))

    return read


def test_late_timeouts_read_as_the_right_ones(tmp_path):
    field_cases.write_late_timeouts(tmp_path)
    late, right = (read_npz(tmp_path / f"{x}_timeouts.npz") for x in ("late", "right"))
    assert (late.digest(), right.corrections) == (right.digest(), [])
    assert "199 of its timeouts lie 1 row(s) late" in late.corrections[0]


@settings(max_examples=12)
@given(st.sampled_from([-2, -1, 1, 2]), st.booleans(), st.sampled_from([1e-6, 1, 1e6]))
def test_flags_that_are_late_or_early_are_moved_in_any_units(read, by, has_next, unit):
    arrays = UNEVEN | {x: unit * (UNEVEN[x] + 1e4) for x in ("observations", "next_observations")}
    wrong = read(arrays, has_next, **{x: moved(arrays[x], by) for x in ("terminals", "timeouts")})
    right = read(arrays, has_next)
    assert wrong.lengths[:-1].tolist() == right.lengths[:-1].tolist()
    assert wrong.terminated[:-1].tolist() == right.terminated[:-1].tolist()


@pytest.mark.parametrize("by", [-1, 1])
@pytest.mark.parametrize("has_next", [False, True])
def test_flags_that_are_given_twice_count_once(read, by, has_next):
    found = read(EVEN, has_next, timeouts=EVEN["timeouts"] | moved(EVEN["timeouts"], by))
    assert found.lengths[:39].tolist() == [29 + has_next] * 39


@pytest.mark.parametrize("kept", [0, 2, 3])
def test_missing_timeouts_are_found_by_the_time_limit(read, kept):
    timeouts = np.zeros_like(EVEN["timeouts"])
    timeouts[30 * kept - 1 :: 30 * kept or 1] = kept > 0
    assert read(EVEN, timeouts=timeouts).digest() == read(EVEN).digest()


def test_the_time_limit_counts_from_each_termination(read):
    assert read(UNEVEN, timeouts=0 * UNEVEN["timeouts"]).digest() == read(UNEVEN).digest()


def test_timeouts_that_were_counted_with_the_wrong_limit_give_way(read):
    assert read(EVEN, timeouts=np.arange(1200) % 29 == 28).digest() == read(EVEN).digest()


@pytest.mark.parametrize("every", [5, 1])
def test_resets_without_a_flag_or_a_limit_are_refused_until_the_user_says(read, every):
    arrays = recording(np.random.default_rng(2).integers(10, 60, 60), limit=99)
    terminals = arrays["terminals"].copy()
    terminals[np.flatnonzero(terminals)[::every]] = False
    with pytest.raises(UsageError, match="look like resets .*episode_ends = 'jumps'"):
        read(arrays, terminals=terminals)
    assert len(read(arrays, how="flags", terminals=terminals).lengths) <= 49
    assert len(read(arrays, how="jumps", terminals=terminals).lengths) >= 55


@pytest.mark.parametrize("has_next", [False, True])
def test_terminals_after_which_play_goes_on_end_nothing(read, has_next):
    near_the_goal = np.isin(np.arange(1200) % 30, range(12, 18))
    assert read(EVEN, has_next, terminals=near_the_goal).digest() == read(EVEN, has_next).digest()


def test_the_next_episodes_start_is_no_result(read):
    shifted = np.roll(UNEVEN["observations"], -1, axis=0)
    found = read(UNEVEN, has_next=True, next_observations=shifted)
    places = found.observations["observation"]
    assert np.abs(places[found.starts + 1] - places[found.starts])[:-1].max() <= 0.05
    assert found.terminated.tolist() == read(UNEVEN).terminated.tolist()


@pytest.mark.parametrize("has_next", [False, True])
def test_the_reset_step_of_a_vector_environment_is_no_step(read, has_next):
    ends = np.flatnonzero(UNEVEN["terminals"] | UNEVEN["timeouts"])[:-1]
    resets = dict.fromkeys(UNEVEN, 0) | {
        "observations": UNEVEN["next_observations"][ends],
        "next_observations": UNEVEN["observations"][ends + 1],
    }
    found = read({x: np.insert(UNEVEN[x], ends + 1, resets[x], axis=0) for x in UNEVEN}, has_next)
    right = read(UNEVEN, has_next=True)
    assert found.lengths[:-1].tolist() == right.lengths[:-1].tolist()
    seen, real = (x.observations["observation"][: x.ends[-2]] for x in (found, right))
    np.testing.assert_equal(seen, real)


def test_interleaved_and_shuffled_rows_are_put_in_order(read):
    interleaved = {x: EVEN[x][np.arange(1200).reshape(4, -1).T.ravel()] for x in EVEN}
    assert read(interleaved, has_next=True).digest() == read(EVEN, has_next=True).digest()
    with pytest.raises(UsageError, match="from 4 environments in turn"):
        read(interleaved)
    order = np.random.default_rng(0).permutation(1200)
    assert read({x: EVEN[x][order] for x in EVEN}, has_next=True).lengths.tolist() == [30] * 40


@pytest.mark.parametrize("name", ["HalfCheetah-v5", "Hopper-v5", "Taxi-v4"])
def test_late_flags_are_found_in_real_tasks(read, name):
    arrays = played(name, 1500, max_episode_steps=100)
    late = read(arrays, **{x: moved(arrays[x], 1) for x in ("terminals", "timeouts")})
    assert late.lengths[:-1].tolist() == read(arrays).lengths[:-1].tolist()


def _through_a_door(place, step, rng):
    return rng.normal([0.8, -0.8], 0.01) if abs(place[0]) < 0.05 else place


def _blown_away(place, step, rng):
    return rng.uniform(-1, 1, 2) if rng.random() < 0.02 else place


def _as_images(arrays):
    pixels = np.linspace(-1.3, 1.3, 16)

    def drawn(x):
        rows, columns = (np.exp(-20 * (x[:, i, None] - pixels) ** 2) for i in (0, 1))
        return np.uint8(255 * rows[:, :, None] * columns[:, None])

    return arrays | {x: drawn(arrays[x]) for x in ("observations", "next_observations")}


def _as_angles(arrays):
    turned = (12 * arrays[x] % (2 * np.pi) for x in ("observations", "next_observations"))
    return arrays | dict(zip(("observations", "next_observations"), turned, strict=True))


LENGTHS = np.random.default_rng(3).integers(10, 80, 60)
HONEST = {
    "teleports": lambda: recording(LENGTHS, 99, _through_a_door),
    "random teleports": lambda: recording([50] * 60, event=_blown_away),
    "a drop at the start": lambda: recording(LENGTHS, 99, lambda x, step, _: x + (step == 1)),
    "a crash at the end": lambda: recording([20] * 60, 99, lambda x, step, _: x + (step == 20)),
    "a second stage": lambda: recording([40] * 40, event=lambda x, step, _: x + 3 * (step == 20)),
    "single steps": lambda: recording([1, 1, 9] * 50, 99),
    "angles": lambda: _as_angles(recording(LENGTHS, 99)),
    "one episode of angles": lambda: _as_angles(recording([3000])),
    "images": lambda: _as_images(recording(LENGTHS, 99, _through_a_door)),
    "contacts": lambda: played("Hopper-v5"),
    "short episodes": lambda: played("InvertedPendulum-v5"),
    "cliffs": lambda: played("CliffWalking-v1", max_episode_steps=50),
    "holes": lambda: played("FrozenLake-v1"),
    "taxis": lambda: played("Taxi-v4"),
    "poles": lambda: played("CartPole-v1"),
    "swings": lambda: played("Pendulum-v1"),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_flags_are_left_alone(read, name):
    arrays = HONEST[name]()
    for has_next in (False, True):
        assert read(arrays, has_next).digest() == read(arrays, has_next, "flags").digest()
