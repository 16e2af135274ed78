"""Train from gin files, or resume the run in --root_dir, and export the policy."""

import argparse
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING

from tf_hrl.config.presets import AUTO, presets
from tf_hrl.core.errors import UsageError
from tf_hrl.core.process import available_cores, claim, import_tensorflow
from tf_hrl.parallel.ray_cluster import check_address

if TYPE_CHECKING:
    from tf_hrl.config.statements import Config

FLAG_SETTINGS = {
    "seed": "train.seed",
    "max_steps": "train.max_steps",
    "num_envs": "EnvironmentParameters.num_envs",
    "dataset": "DatasetParameters.path",
    "env": "EnvironmentParameters.env",
    "device": "TaskParameters.device",
    "workers": "train.workers",
    "init_from": "train.init_from",
}


def count(text: str) -> int:
    """A whole number, which may be written as 1e6 or 1_000_000."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--gin_file",
        action="append",
        default=[],
        metavar="FILE",
        help="a gin file or a preset's name; repeatable, and later ones override earlier ones",
    )
    add(
        "--gin_param",
        action="append",
        default=[],
        metavar="BINDING",
        help='a binding that overrides the files, such as "TD3Agent.discount = 0.9"; repeatable',
    )
    add(
        "--root_dir",
        metavar="DIR",
        help="the run's folder (default: runs/PRESET-ENV-seedN[-DIGEST])",
    )
    add("--seed", type=count, metavar="N", help="decides every random draw (default: 0)")
    add("--env", metavar="ID", help="a gymnasium id, or module:Id, in place of the config's")
    add(
        "--dataset",
        metavar="PATH_OR_ID",
        help="recorded episodes to learn from: an .npz or HDF5 file, a folder, or a Minari id",
    )
    add(
        "--init_from",
        metavar="RUN",
        help="start every level from this run's weights, and without --gin_file from its config",
    )
    add("--num_envs", type=count, metavar="N", help="environments that step side by side")
    add(
        "--max_steps",
        type=count,
        metavar="N",
        help="real steps over all environments, heatup included; a larger count extends a run",
    )
    add("--device", help="auto (the default: a GPU if there is one), cpu, gpu or gpu:N")
    add("--workers", type=count, metavar="N", help="processes that train together (default: 1)")
    add(
        "--ray",
        metavar="ADDRESS",
        help="run the other processes on Ray: a cluster's HOST:PORT, auto, or local",
    )
    add("--eager", action="store_true", help="run the same code without compiling, to debug it")
    add_trust_arguments(parser)


def add_trust_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the flags of a command that opens a run."""
    parser.add_argument(
        "--trust",
        action="store_true",
        help="import and call the code that someone else's run names",
    )
    parser.add_argument(
        "--accept_changes",
        action="store_true",
        help="go on although the run's code, files or map have changed",
    )


def run(args: argparse.Namespace) -> int:
    started = time.monotonic()
    from tf_hrl.runs.folder import RunFolder

    config = read_arguments(args)
    folder = RunFolder(args.root_dir or default_root_dir(config))
    folder.refuse_foreign()  # Now, rather than after the seconds that TensorFlow takes to load.
    if args.ray:
        check_address(args.ray)
    import_tensorflow()
    claim(available_cores())

    from tf_hrl.api.training import train, useful_threads

    is_open = config.value("train.threads") is None and config.value("train.workers", 1) == 1
    if (
        is_open
        and not folder.record.exists()
        and (threads := useful_threads(config, available_cores())) > 1
    ):
        config.override("train.threads", threads, "the networks' size")
    return train(
        config,
        folder,
        args.device,
        args.eager,
        started=started,
        ray=args.ray,
        accept_changes=args.accept_changes,
    )


def read_arguments(args: argparse.Namespace) -> "Config":
    """The files, then `--gin_param`, then the flags, each overriding what came before."""
    from tf_hrl.config.reading import read_config, replace_environment

    config = read_config(args.gin_file or [_config_of_run(args)], args.gin_param)
    if args.env and (dropped := replace_environment(config, args.env)):
        print(f"--env leaves out what the preset sets for its own task: {', '.join(dropped)}.")
    for flag in ("seed", "max_steps", "num_envs", "dataset", "workers", "init_from"):
        if (value := getattr(args, flag, None)) is not None:
            config.override(FLAG_SETTINGS[flag], value, f"--{flag} {value}")
    if config.value("train.seed") is None:
        config.override("train.seed", 0, "the default --seed")
    return config


def default_root_dir(config: "Config") -> Path:
    """A name that differs wherever what is trained does."""
    from tf_hrl.runs.digests import overrides_digest

    dataset = Path(str(config.value("DatasetParameters.path") or "env")).stem
    env = re.split("[/:]", str(config.value("EnvironmentParameters.env") or dataset))[-1]
    name = f"{config.files[0].stem}-{env.strip('@()')}-seed{config.value('train.seed')}"
    name = "-".join(filter(None, [name, overrides_digest(config)]))
    return Path("runs", re.sub(r"[^\w.+-]+", "_", name))


def _config_of_run(args: argparse.Namespace) -> Path | str:
    from tf_hrl.runs.folder import RunFolder

    if args.root_dir and (stored := RunFolder(args.root_dir).config).is_file():
        return stored
    if source := getattr(args, "init_from", None):
        return RunFolder(source).existing_config()
    if args.env:
        return AUTO
    raise UsageError(
        "Say what to train: --env with a gymnasium id, --gin_file with a file or a preset, or the "
        f"--root_dir of a run to resume. The presets are {', '.join(presets())}."
    )
