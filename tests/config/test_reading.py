import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_hrl.config import presets
from tf_hrl.config.reading import read_config, replace_environment
from tf_hrl.config.statements import Macro, Reference, to_gin
from tf_hrl.core.errors import UsageError

TEXT = "# café\nA.name = 'é'\nlevel_1/A.sizes = [\n  1,\n  @b/B(),\n]\n"


def written(config):
    return [(str(binding), binding.location.line) for binding in config.bindings]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_encodings_and_line_ends_change_nothing(tmp_path, encoding, newline):
    path = tmp_path / "a b é.gin"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert written(read_config([path])) == [
        ("A.name = 'é'", 2),
        ("level_1/A.sizes = [1, @b/B()]", 3),
    ]


def test_an_include_beside_the_file_wins_over_one_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/main.gin").write_text("include 'base.gin'\nA.y = 2")
    (tmp_path / "sub/base.gin").write_text("A.x = 'beside'\nA.y = 1")
    (tmp_path / "base.gin").write_text("A.x = 'working folder'")
    monkeypatch.chdir(tmp_path)
    config = read_config(["sub/main.gin"])
    assert (config.value("A.x"), config.value("A.y")) == ("beside", 2)


def test_flags_override_params_which_override_files_in_every_scope(tmp_path):
    (tmp_path / "a.gin").write_text("N = 1\nA.x = %N\nscope/A.y = 1\nA.z = 1")
    config = read_config([tmp_path / "a.gin"], ["N = 2", "A.z = 2"])
    config.override("A.y", 3, "--y 3")
    assert [config.value(f"A.{name}") for name in "xyz"] == [2, 3, 2]
    assert str(config.bindings[-1]) == "scope/A.y = 3"


literals = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
references = st.sampled_from([Reference("a/b", "m.C", True), Reference("", "f", False), Macro("M")])
values = st.recursive(
    literals | references,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(values)
def test_written_values_read_back_the_same(value):
    assert read_config([], [f"A.x = {to_gin(value)}"]).bindings[0].value == value


class TestReplacingTheEnvironment:
    @pytest.fixture(autouse=True)
    def preset(self, tmp_path, monkeypatch):
        folder = tmp_path / "presets"
        folder.mkdir()
        (folder / "tuned.gin").write_text(
            "EnvironmentParameters.env = 'Maze-v0'\nEnvironmentParameters.kwargs = {'size': 4}\n"
            "EnvironmentParameters.num_envs = 8\nPresetValidationParameters.threshold = 0.9"
        )
        monkeypatch.setattr(presets, "presets_dir", lambda: folder)

    def test_drops_what_the_preset_says_of_its_own_task(self):
        config = read_config(["tuned"])
        dropped = replace_environment(config, "Other-v0")
        assert dropped == ["EnvironmentParameters.kwargs", "PresetValidationParameters.threshold"]
        assert [config.value(setting) for setting in dropped] == [None, None]
        assert config.value("EnvironmentParameters.env") == "Other-v0"
        assert config.value("EnvironmentParameters.num_envs") == 8

    def test_keeps_it_for_the_same_task(self):
        assert replace_environment(read_config(["gin/tuned.gin"]), "Maze-v0") == []

    def test_keeps_the_users_own_kwargs(self):
        config = read_config(["tuned"], ["EnvironmentParameters.kwargs = {'g': 1}"])
        replace_environment(config, "Other-v0")
        assert config.value("EnvironmentParameters.kwargs") == {"g": 1}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"A.x = 1\nA.y = [1,\n2\n", r"never closed.*\n.*a.gin, line 2"),
        (b"A.x = 1\nA.y = 'open\n", r"a.gin, line 2"),
        (b"A.x = 2 * 3", r"no arithmetic.*\n.*line 1"),
        (b"A.x = true", "Write True"),
        (b"A.x = 1\n# caf\xe9\n", "line 2, is not UTF-8"),
    ],
)
def test_text_that_cannot_be_parsed_is_located(tmp_path, data, message):
    (tmp_path / "a.gin").write_bytes(data)
    with pytest.raises(UsageError, match=message):
        read_config([tmp_path / "a.gin"])
