from concurrent.futures import ThreadPoolExecutor

import pytest

from tf_hrl.core.errors import UsageError
from tf_hrl.serving import versions


def add_version(policy_dir, text=""):
    with versions.staging_folder(policy_dir) as staging:
        (staging / versions.MODEL_FILE).write_text(text)
        return versions.publish(staging)


def test_versions_are_ordered_by_number_and_other_entries_are_ignored(tmp_path):
    assert versions.latest_version(tmp_path / "absent") is None
    for name in ("9", "10", "best", ".staging-1"):
        (tmp_path / name).mkdir()
    (tmp_path / "11").write_text("a file")
    assert versions.latest_version(tmp_path) == tmp_path / "10"
    assert add_version(tmp_path) == tmp_path / "12"


def test_a_version_is_invisible_until_published_and_a_failure_leaves_nothing(tmp_path):
    with versions.staging_folder(tmp_path) as staging:
        (staging / versions.MODEL_FILE).touch()
        assert versions.list_versions(tmp_path) == {}
    assert list(tmp_path.iterdir()) == []


def test_concurrent_exports_each_get_their_own_number(tmp_path):
    texts = [str(index) for index in range(40)]
    with ThreadPoolExecutor(8) as pool:
        folders = list(pool.map(lambda text: add_version(tmp_path, text), texts))
    assert sorted(int(folder.name) for folder in folders) == list(range(1, 41))
    assert [(folder / versions.MODEL_FILE).read_text() for folder in folders] == texts


def test_a_run_a_policy_folder_and_a_version_all_lead_to_a_version(tmp_path):
    first, second = (add_version(tmp_path / "policy") for _ in range(2))
    assert versions.find_version(tmp_path) == second
    assert versions.find_version(tmp_path / "policy") == second
    assert versions.find_version(first) == first
    with pytest.raises(UsageError, match="is one version"):
        versions.find_policy_dir(first)


def test_wrong_folders_are_explained(tmp_path):
    with pytest.raises(UsageError, match="is not a folder"):
        versions.find_version(tmp_path / "absent")
    with pytest.raises(UsageError, match="holds no exported policy"):
        versions.find_version(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="Cannot export to"):
        add_version(tmp_path / "file")


def test_what_a_killed_export_left_is_removed_and_one_under_way_is_not(tmp_path):
    (dead := tmp_path / f".staging-{'0' * 32}").mkdir()
    (dead / versions.MODEL_FILE).touch()
    with versions.staging_folder(tmp_path) as under_way:
        add_version(tmp_path)
        assert under_way.exists()
    assert [path.name for path in tmp_path.iterdir()] == ["1"]


def test_exports_both_in_a_run_and_beside_its_own_are_not_guessed_between(tmp_path):
    add_version(tmp_path / "policy")
    add_version(tmp_path)
    with pytest.raises(UsageError, match="holds exports both in"):
        versions.find_version(tmp_path)
