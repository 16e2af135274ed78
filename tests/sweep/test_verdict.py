from tf_hrl.graph import PresetValidationParameters
from tf_hrl.sweep.verdict import milestones


def test_the_mark_is_timed_at_the_first_evaluation_that_meets_it():
    lines = [
        {"phase": phase, "env_steps": steps, "wall_seconds": steps / 10, "return_mean": value}
        for phase, steps, value in [
            ("train", 10, 9),
            ("eval", 20, 4),
            ("eval", 30, 5),
            ("eval", 40, 9),
        ]
    ]
    found = milestones(lines, PresetValidationParameters(threshold=5))
    assert found == {"steps_to_mark": 30, "seconds_to_mark": 3}
    assert milestones(lines, PresetValidationParameters(threshold=10))["steps_to_mark"] is None


def test_bsuites_rule_needs_a_share_below_nine_tenths():
    lines = [
        {"phase": "train", "episodes": 100 * i, "bad_episode_share": share}
        for i, share in enumerate([None, 1.0, 0.9, 0.85, 0.5])
    ]
    found = milestones(lines, PresetValidationParameters())
    assert (found["bsuite_episode"], found["bad_episode_share"]) == (300, 0.5)
    assert milestones(lines[:3], PresetValidationParameters())["bsuite_episode"] is None
