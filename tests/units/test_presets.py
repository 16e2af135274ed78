"""The general presets reach a toy task's best return in any units, and so do their exports."""

from contextlib import closing
from functools import partial

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tf_hrl
from tests.units.tasks import Quiz, Units, merits
from tf_hrl.serving import load_policy

# Hypothesis begins with each list's first value, so even its first example is an extreme one.
UNITS = st.builds(
    Units,
    scales=st.tuples(st.sampled_from([1e-6, 1e-3, 1, 1e6]), st.sampled_from([1e6, 1e3, 1, 1e-6])),
    offsets=st.tuples(st.sampled_from([1e6, 1, 0, -1e6]), st.sampled_from([-1e6, -1, 0, 1e6])),
    slack=st.sampled_from([np.inf, 1e9, 0]),
    reward_scale=st.sampled_from([1e-6, 1e-3, 1, 1e3, 1e6]),
    reward_offset=st.sampled_from([-1, 0, 1, -1e6, 1e6]),
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "discrete", "steps"),
    [
        ("dqn", True, 2000),
        ("bootstrapped_dqn", True, 2400),
        ("ppo", True, 4000),
        ("sac", False, 1300),
        ("td3", False, 1400),
    ],
)
@settings(max_examples=2, phases=[Phase.generate])
@given(units=UNITS)
def test_a_general_preset_reaches_the_best_return(tmp_path_factory, preset, discrete, steps, units):
    make = partial(Quiz, units, discrete)
    with closing(tf_hrl.Model(preset, env=make, seed=100)) as model:
        model.train(steps, progress_bar=False)
        policy = load_policy(model.export(tmp_path_factory.mktemp("policy")))
    assert merits(policy, make()).mean() > 0.9, units
