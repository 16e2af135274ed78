"""Play an exported policy on fresh episodes. The last line of output is JSON."""

import argparse
import dataclasses
import json
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from tf_hrl.core.errors import UsageError
from tf_hrl.core.process import DEFAULT_THREADS, hide_gpus, import_tensorflow, use_threads
from tf_hrl.serving.versions import find_version


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--root_dir", metavar="DIR", help="a run's folder: its latest export")
    source.add_argument("--model_dir", metavar="DIR", help="an export; needs --env")
    parser.add_argument("--env", metavar="ID", help="a gymnasium id (default: the run's)")
    parser.add_argument(
        "--episodes", type=int, metavar="N", help="default: those of the run's mark, or 50"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="picks the episodes")
    parser.add_argument(
        "--video", type=_video_file, metavar="FILE", help="also record an episode as .gif or .mp4"
    )


def run(args: argparse.Namespace) -> int:
    from tf_hrl.core.checks import check_count

    if args.model_dir is not None and args.env is None:
        raise UsageError("--model_dir needs --env, the environment to play, such as Pendulum-v1.")
    if args.episodes is not None:
        check_count("--episodes", args.episodes)
    version = find_version(args.model_dir if args.root_dir is None else args.root_dir)
    import_tensorflow()
    hide_gpus()
    use_threads(DEFAULT_THREADS)

    from tf_hrl.serving.evaluation import judge_export

    env_params, mark = _task(args)
    figures = judge_export(version, env_params, args.episodes or mark.episodes, args.seed)
    print(f"Played {figures['episodes']} episodes with {version}")
    if figures.get("cut_off_share"):
        print(f"Episodes that had not ended were cut off at {env_params.max_eval_frames:,} steps.")
    if args.video:
        _record(args, version, env_params)
    print(json.dumps(figures))
    return 0


def _video_file(text: str) -> Path:
    path = Path(text).expanduser()
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise argparse.ArgumentTypeError(
            f"the name must end in .gif or .mp4, and '{text}' does not"
        )
    if path.is_dir() or any(parent.is_file() for parent in path.parents):
        raise argparse.ArgumentTypeError(f"'{text}' is a folder, or lies in a file")
    return path


def _record(args: argparse.Namespace, version: Path, env_params: Any) -> None:
    from tf_hrl.report.playback import Playback
    from tf_hrl.report.video import check_drawable, record_video
    from tf_hrl.runs.loading import load_settings
    from tf_hrl.serving import load_policy

    policy = load_policy(version)
    levels = load_settings(args.root_dir).graph_manager.agents_params if args.root_dir else None
    with closing(Playback.for_drawing(env_params, levels)) as playback:
        check_drawable(playback)
        record_video(args.video, playback, policy, args.seed)
    print(f"Recorded an episode in {args.video}")


def _task(args: argparse.Namespace) -> tuple[Any, Any]:
    from tf_hrl.graph import EnvironmentParameters, PresetValidationParameters
    from tf_hrl.runs.loading import load_task

    sys.path.append(str(Path.cwd()))  # where `train` also looks for the module of a module:Id
    if args.root_dir is None:
        return EnvironmentParameters(args.env), PresetValidationParameters()
    env_params, mark = load_task(args.root_dir)
    if args.env not in (None, env_params.env):
        env_params = dataclasses.replace(env_params, env=args.env, kwargs={}, eval_kwargs=None)
    return env_params, mark
