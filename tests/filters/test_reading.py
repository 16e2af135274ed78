"""How each kind of observation entry is read."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tf_hrl import filters
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import leaves, split
from tf_hrl.core.tensors import specs_of, zeros
from tf_hrl.filters.pipelines import InputPipeline

RESCALE, NORMALISE = filters.ObservationRescale(), filters.ObservationNormalization()


def of_bytes(*shape, high=255):
    return spaces.Box(0, high, shape, np.uint8)


def view_of(pipeline, space, batch):
    flat = split(space, batch)
    observation = {n: tf.constant(np.asarray(flat[n], x.dtype)) for n, x in leaves(space).items()}
    rows = len(next(iter(flat.values())))
    view, _ = pipeline.view(observation, zeros(pipeline.state_spec, rows), tf.ones([rows], tf.bool))
    assert specs_of(view) == pipeline.view_spec
    return view


def read(space, value, chain=(), **options):
    pipeline = InputPipeline(space, chain, **options)
    features = pipeline.features(view_of(pipeline, space, [value]))
    return tf.nest.map_structure(lambda x: x.numpy()[0], features)


def noise(*shape, high=255):
    return np.random.default_rng(0).integers(0, high + 1, shape)


@pytest.mark.parametrize("chain", [[], [RESCALE]], ids=["no filter", "the default"])
@pytest.mark.parametrize(
    ("shape", "high"),
    [((4, 4, 3), 1), ((7, 7, 3), 255), ((128,), 255), ((3, 50), 9), ((2, 7, 7, 3), 9)],
)
def test_bytes_that_are_no_picture_are_scaled_by_their_bounds(shape, high, chain):
    value = noise(*shape, high=high)
    vector, images = read(of_bytes(*shape, high=high), value, chain)
    assert images == ()
    np.testing.assert_allclose(vector, value.ravel() * 2 / high - 1, atol=1e-6)


def test_small_codes_stay_bytes_in_memory_and_are_normalised_after_it():
    space, codes = of_bytes(7, 7, 3), noise(50, 7, 7, 3, high=5)
    pipeline = InputPipeline(space, [NORMALISE, filters.FrameStack(2)])
    view = view_of(pipeline, space, codes)
    assert view["observation"].dtype == tf.uint8
    pipeline.update(view, tf.ones([50], tf.bool))
    np.testing.assert_allclose(np.std(pipeline.features(view).vector, axis=0), 1, atol=1e-4)


def test_a_large_board_is_a_picture_stretched_from_its_bounds():
    board = noise(19, 19, 2, high=1)
    np.testing.assert_array_equal(read(of_bytes(19, 19, 2, high=1), board).images[0], 255 * board)


@pytest.mark.parametrize(
    ("shape", "as_picture"),
    [
        ((20, 24, 3), lambda x: x),
        ((19, 19, 30), lambda x: x),
        ((20, 24), lambda x: x[..., None]),
        ((3, 20, 24), np.dstack),
        ((4, 20, 24, 3), np.dstack),
        ((4, 3, 20, 24), lambda x: np.dstack([plane for frame in x for plane in frame])),
    ],
)
def test_pictures_get_their_channels_last_and_their_frames_oldest_first(shape, as_picture):
    value = noise(*shape)
    np.testing.assert_array_equal(read(of_bytes(*shape), value).images[0], as_picture(value))


def test_pixels_that_were_scaled_to_floats_come_back_exactly():
    pixels, space = noise(4, 32, 32), spaces.Box(0, 1, (4, 32, 32))
    (picture,) = read(space, np.float32(pixels / 255), [NORMALISE]).images
    np.testing.assert_array_equal(picture, np.dstack(pixels))
    assert read(space, pixels / 255, [filters.ObservationSelection([5])]).vector.shape == (1,)


@pytest.mark.parametrize(
    "space", [spaces.Box(0, 1, (50, 50)), spaces.Box(-np.inf, np.inf, (3, 32, 32))]
)
def test_other_floats_stay_as_they_are(space):
    value = np.float32(noise(*space.shape) / 1000)
    np.testing.assert_array_equal(read(space, value).vector, value.ravel())


@pytest.mark.parametrize(("stacked_frames", "depth"), [(4, 4), (1, 1)])
def test_memory_shares_frames_only_of_a_stack_that_is_known_to_be_one(stacked_frames, depth):
    pipeline = InputPipeline(
        of_bytes(4, 20, 20, 3), [filters.Resize(16, 16)], stacked_frames=stacked_frames
    )
    assert pipeline.image_depths == {"observation": depth}


def test_bounds_that_only_mean_large_leave_an_element_unscaled(caplog):
    low, high = [0, -1e8, 0, 0, 2**23], [1e10, 1e8, 2**31 - 1, 1e5, 2**23 + 8]
    space = spaces.Box(np.float32(low), np.float32(high))
    assert read(space, [1, 2, 50, 1e5, 2**23 + 2], [RESCALE]).vector.tolist() == [1, 2, 50, 1, -0.5]
    assert "too wide to scale by" in caplog.text
    caplog.clear()
    InputPipeline(space, [NORMALISE])
    assert not caplog.text


def test_version_1_reads_as_it_always_did():
    old = {"reading_version": 1}
    assert goal_features([NORMALISE], share_goal_statistics=False, **old)[1] == [-5] * 3
    assert read(spaces.Box(0, 1e10, (1,)), [50], [RESCALE], **old).vector.tolist() == [-1]
    assert read(of_bytes(2), [3, 200], **old).vector.tolist() == [3, 200]
    for space in (of_bytes(4, 4, 3, high=1), of_bytes(3, 20, 20)):
        value = noise(*space.shape, high=1)
        np.testing.assert_array_equal(read(space, value, **old).images[0], value)


@pytest.mark.parametrize("entry", [spaces.Discrete(10**9), spaces.MultiDiscrete([10**5, 2])])
def test_a_huge_one_hot_is_refused_by_name(entry):
    with pytest.raises(UsageError, match="'stock' is .* one-hot would be .* Declare it as a Box"):
        InputPipeline(spaces.Dict(stock=entry), [])


def test_the_description_says_what_becomes_of_each_entry(caplog):
    space = spaces.Dict(
        camera=spaces.Box(0, 1, (3, 32, 32)),
        codes=of_bytes(7, 7, 3),
        mission=spaces.Text(9),
        room=spaces.Discrete(4),
        secret=spaces.Box(0, 1),
    )
    pipeline = InputPipeline(space, [RESCALE], hidden=["observation_secret"])
    assert pipeline.describe() == {
        "camera": "a 32x32x3 picture (axes moved from (3, 32, 32) to (32, 32, 3), 0..1 stretched "
        "to 0..255)",
        "codes": "147 numbers (ObservationRescale)",
        "mission": "left out",
        "room": "one-hot, 4 inputs",
        "secret": "hidden from the agent",
    }
    assert [note.split("'")[1] for note in caplog.messages] == ["codes"]


def test_a_filter_that_needs_true_values_is_refused_on_a_centred_entry():
    clip, centred = filters.ObservationClipping(0, 1), ["observation"]
    InputPipeline(spaces.Box(0, 9), [filters.FrameStack(), NORMALISE, clip], centred=centred)
    with pytest.raises(UsageError, match="ObservationClipping would get shifted values"):
        InputPipeline(spaces.Box(0, 9), [clip, NORMALISE], centred=centred)


LINE, POINT = spaces.Box(0, 10, (1,)), spaces.Box(7, 9, (1,))
GOALS = [[0.0], [2.0], [7.5]]


def goal_features(chain, nest=lambda x: x, **options):
    """What the agent sees of three relabelled goals, after training only ever asked for 8."""
    space = spaces.Dict(achieved_goal=LINE, desired_goal=POINT)
    if nest(None) is not None:
        space = spaces.Dict({key: spaces.Dict(nest(entry)) for key, entry in space.items()})
    pipeline = InputPipeline(space, chain, **options)
    played = {"achieved_goal": nest([[1.0], [5.0]]), "desired_goal": nest([[8.0], [8.0]])}
    pipeline.update(view_of(pipeline, space, played), tf.constant([True, True]))
    relabelled = view_of(pipeline, space, dict.fromkeys(played, nest(GOALS)))
    return pipeline.features(relabelled).vector.numpy().T.tolist()


def test_a_relabelled_goal_looks_like_the_state_that_it_came_from():
    standard = [-1.5, -0.5, 2.25]
    assert goal_features([NORMALISE]) == [standard] * 2
    assert goal_features([NORMALISE], nest=lambda x: {"温度": x, "湿度": x}) == [standard] * 4
    np.testing.assert_allclose(goal_features([RESCALE]), [[-1, -0.6, 0.5]] * 2)
    assert goal_features([NORMALISE], share_goal_statistics=False) == [standard, [0] * 3]


@pytest.mark.parametrize(
    "chain",
    [
        [filters.ObservationNormalization(key="desired_goal")],
        [filters.ObservationSelection([], key="achieved_goal"), NORMALISE],
        [filters.FrameStack(2, key="achieved_goal"), NORMALISE],
    ],
    ids=["unfiltered", "hidden", "stacked"],
)
def test_the_goal_has_the_achieved_statistics_whatever_becomes_of_the_achieved_entry(chain):
    assert goal_features(chain)[-1] == [-1.5, -0.5, 2.25]
