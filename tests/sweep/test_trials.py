import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.sweep.stored import store_result
from tf_hrl.core.errors import UsageError
from tf_hrl.sweep.trials import Trial, Variant, expand_grid, parse_seeds

BASE = Variant("td3", ["td3"], ["TD3Agent.tau = 0.5"])


def test_a_grid_outranks_a_presets_scoped_binding():
    (variant,) = expand_grid(Variant("hiro", ["hiro"]), ["TD3Agent.tau = [0.001]"])
    assert any(x.scope for x in variant.config().bindings if x.setting == "TD3Agent.tau")
    assert [x.value for x in variant.config().in_force() if x.setting == "TD3Agent.tau"] == [0.001]


def test_a_grid_gives_every_combination_and_outranks_the_params():
    variants = expand_grid(BASE, ["TD3Agent.tau = [0.1, 0.2]", "level_0/A.b = [[1, 2], @C()]"])
    assert [each.label for each in variants[:2]] == [
        "td3, TD3Agent.tau = 0.1, level_0/A.b = [1, 2]",
        "td3, TD3Agent.tau = 0.1, level_0/A.b = @C()",
    ]
    assert [each.config().value("TD3Agent.tau") for each in variants] == [0.1, 0.1, 0.2, 0.2]
    assert len({each.folder_name for each in variants}) == 4


@pytest.mark.parametrize(
    "grid", [["A.b = 1"], ["A.b = []"], [""], ["A.b = [1]", "A.b = [2]"], ["train.seed = [1]"]]
)
def test_a_bad_grid_is_refused(grid):
    with pytest.raises(UsageError, match="--grid"):
        expand_grid(BASE, grid)


@given(st.text(min_size=1, max_size=300))
def test_any_label_gives_one_plain_folder_name(label):
    name = Variant(label, []).folder_name
    assert "/" not in name
    assert name[0] != "."
    assert len(name) < 120


def test_seeds_are_numbers_and_ranges():
    assert parse_seeds(["0-2", "7,1", "9"]) == [0, 1, 2, 7, 9]
    for word in ("-1", "3-1", "x", "1.5", "0-99999999"):
        with pytest.raises(UsageError, match="--seeds"):
            parse_seeds([word])


def test_the_marks_budget_is_the_runs_length_unless_one_is_given():
    budget = ["PresetValidationParameters.max_steps = 50"]
    assert Variant("", ["td3"], budget).config().value("train.max_steps") == 50
    longer = Variant("", ["td3"], budget, overrides={"train.max_steps": 70})
    assert longer.config().value("train.max_steps") == 70


def test_a_result_counts_until_a_binding_changes(tmp_path):
    file = tmp_path / "mine.gin"
    file.write_text("A.b = 1\n")

    def trial():
        return Trial(Variant("mine", [str(file)]), 0, tmp_path / "seed0")

    assert not trial().is_done()
    store_result(trial(), 1.0)
    file.write_text("# A new comment.\nA.b = 1\ntrain.report = False\n")
    assert trial().is_done()
    file.write_text("A.b = 2\n")
    assert not trial().is_done()


def test_the_failure_of_another_config_is_not_this_ones(tmp_path):
    Trial(BASE, 0, tmp_path / "seed0").store_ending(error="It diverged.")
    assert Trial(BASE, 0, tmp_path / "seed0").result()["error"] == "It diverged."
    assert Trial(Variant("td3", ["td3"]), 0, tmp_path / "seed0").result() == {}
