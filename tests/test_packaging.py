import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import tf_hrl

ROOT = Path(__file__).parents[1]


def build(kind, source, output):
    command = f"import sys, setuptools.build_meta as b; b.build_{kind}(sys.argv[1])"
    subprocess.run([sys.executable, "-c", command, output], cwd=source, check=True)
    return next(output.iterdir())


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The files of a wheel built from an sdist, so that a file missing from either shows."""
    folder = tmp_path_factory.mktemp("packaging")
    for name in ("tf_hrl", "gin", "models"):
        shutil.copytree(ROOT / name, folder / "source" / name, ignore=lambda *_: ["__pycache__"])
    for name in ("setup.py", "pyproject.toml"):
        shutil.copy(ROOT / name, folder / "source")
    shutil.unpack_archive(build("sdist", folder / "source", folder / "sdist"), folder / "unpacked")
    path = build("wheel", next((folder / "unpacked").iterdir()), folder / "wheel")
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def metadata(wheel, name):
    return wheel[f"tf_hrl-{tf_hrl.__version__}.dist-info/{name}"]


def files_in(folder):
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix() for path in paths if path.is_file()}


def test_the_wheel_holds_the_package_with_the_presets_inside_and_nothing_else(wheel):
    presets = {f"tf_hrl/presets/{name}" for name in files_in(ROOT / "gin") if name.endswith(".gin")}
    package = {f"tf_hrl/{name}" for name in files_in(ROOT / "tf_hrl")}
    walker = {f"tf_hrl/models/ant_worker/{name}" for name in files_in(ROOT / "models/ant_worker")}
    assert presets
    assert {name for name in wheel if ".dist-info/" not in name} == package | presets | walker
    assert b"tf-hrl = tf_hrl.cli.main:main" in metadata(wheel, "entry_points.txt")


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
def test_each_supported_range_has_a_pin_inside_it(wheel, python):
    def applying(lines, extra):
        environment = {"python_version": python, "extra": extra}
        requirements = map(Requirement, lines)
        return [r for r in requirements if not r.marker or r.marker.evaluate(environment)]

    lines = (ROOT / "requirements.txt").read_text("utf-8").splitlines()
    pins = {
        canonicalize_name(pin.name): next(iter(pin.specifier)).version
        for pin in applying([line for line in lines if line and line[0] != "#"], "")
    }
    ranges = message_from_bytes(metadata(wheel, "METADATA")).get_all("Requires-Dist")
    for supported in applying(ranges, "robotics") + applying(ranges, "tf-agents"):
        assert pins[canonicalize_name(supported.name)] in supported.specifier, supported


def test_the_presets_that_load_the_walker_find_it_in_a_wheel(wheel, tmp_path):
    for name, data in wheel.items():
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / name).write_bytes(data)
    program = (
        "import sys; sys.path.insert(0, 'site'); import tf_hrl\n"
        "tf_hrl.Model('hiro_ant_push_fast', settings={'EnvironmentParameters.num_envs': 1,"
        " 'EnvironmentEpisodes.num_steps': 1}).save('run')"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert "site/tf_hrl/models/ant_worker'" in (tmp_path / "run/config.gin").read_text()
