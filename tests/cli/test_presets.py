import subprocess
import sys

import pytest

from tests.commands import SCRIPTS, command
from tf_hrl.config.preset_headers import read_preset, read_presets
from tf_hrl.core.errors import UsageError

MARK = "PresetValidationParameters.threshold = 3\n"


@pytest.mark.parametrize(
    ("text", "seconds", "quick"),
    [
        ("# Time: about 40 s\n" + MARK, 40, True),
        ("# Time: about 3 min\n" + MARK, 180, True),
        ("# Time: about 3.5 minutes\n" + MARK, 210, False),
        ("# Time: 2 h on a GPU\n" + MARK, 7200, False),
        ("# Time: about 40 s\n", 40, False),
        (MARK + "# Time: about 40 s\n", None, False),
    ],
)
def test_quick_means_a_mark_and_at_most_three_minutes(tmp_path, text, seconds, quick):
    (tmp_path / "mine.gin").write_text("# Purpose: to test.\n# Baseline: flat\n" + text)
    preset = read_preset(tmp_path / "mine.gin")
    assert (preset.purpose, preset.baseline) == ("Purpose: to test.", "flat")
    assert (preset.seconds, preset.is_quick) == (seconds, quick)


def test_a_time_without_a_unit_is_refused(tmp_path):
    (tmp_path / "mine.gin").write_text("# Mine.\n# Time: soon\n")
    with pytest.raises(UsageError, match="s, min or h"):
        read_preset(tmp_path / "mine.gin")


def test_every_preset_is_listed_with_its_purpose_mark_and_time(capsys):
    assert command("presets") == 0
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert "success_rate >= 0.9" in rows["hiro_point_maze"]
    presets = read_presets()
    general = [name for name, preset in presets.items() if preset.is_general]
    assert list(rows)[1 : len(general) + 1] == general
    assert {"hiro", "td3"} <= set(general)
    assert "hiro_point_maze" not in general
    for name, preset in presets.items():
        assert preset.purpose
        assert rows[name].endswith(preset.purpose)
        assert preset.time in rows[name]
        assert preset.baseline in (None, *presets)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (["train", "--help"], "--gin_file"),
        (["presets"], "hiro_point_maze"),
    ],
)
def test_help_and_presets_load_nothing_heavy(line, words, tmp_path):
    command = [sys.executable, "-X", "importtime", SCRIPTS / f"{line[0]}.py", *line[1:]]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert done.returncode == 0
    assert words in done.stdout
    assert "argparse" in imported
    assert not imported & {"tensorflow", "keras", "matplotlib"}
    assert list(tmp_path.iterdir()) == []
