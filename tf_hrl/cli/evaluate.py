"""Play an exported policy or a checkpoint on fresh episodes. The last line of output is JSON."""

import argparse
import ast
import json
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from tf_hrl.cli.export import checkpoint
from tf_hrl.cli.train import add_trust_arguments
from tf_hrl.core.errors import UsageError
from tf_hrl.core.process import DEFAULT_THREADS, hide_gpus, import_tensorflow, use_threads
from tf_hrl.serving.versions import find_version, latest_version


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--root_dir", metavar="DIR", help="a run's folder: its latest export")
    source.add_argument("--model_dir", metavar="DIR", help="an export; needs --env")
    parser.add_argument(
        "--checkpoint",
        type=checkpoint,
        metavar="WHICH",
        help="best, last or a step: play those weights of --root_dir, without exporting them",
    )
    parser.add_argument("--env", metavar="ID", help="a gymnasium id (default: the run's)")
    parser.add_argument(
        "--env_kwarg",
        type=_keyword,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an argument for making the environment, over the run's own; repeatable",
    )
    parser.add_argument(
        "--episodes",
        type=int,
        metavar="N",
        help="default: those of the run's pass threshold, or 50",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="picks the episodes")
    parser.add_argument(
        "--per_episode",
        action="store_true",
        help="also print a line of JSON for each episode: its seed, return, length and success",
    )
    parser.add_argument(
        "--video",
        type=partial(_new_file, suffixes=[".gif", ".mp4"]),
        metavar="FILE",
        help="also record one of the episodes as .gif or .mp4",
    )
    parser.add_argument(
        "--video_episode", type=int, default=0, metavar="N", help="which one, counted from 0"
    )
    parser.add_argument(
        "--save_episodes",
        type=partial(_new_file, suffixes=[".npz"]),
        metavar="FILE",
        help="also write the episodes as an .npz file, which `train --dataset` reads",
    )
    parser.add_argument(
        "--trace",
        nargs="?",
        const=True,
        type=partial(_new_file, suffixes=[".jsonl"]),
        metavar="FILE",
        help="also print a line of JSON for each decision, or write those to a .jsonl file",
    )
    parser.add_argument("--overwrite", action="store_true", help="let those files replace others")
    add_trust_arguments(parser)


def run(args: argparse.Namespace) -> int:
    _check_flags(args)
    source = args.model_dir if args.root_dir is None else args.root_dir
    version = find_version(source) if args.checkpoint is None and not args.trace else None
    if args.trace and args.checkpoint is None:
        _check_exported_by_training(source)
    import_tensorflow()
    hide_gpus()
    use_threads(DEFAULT_THREADS)
    from tf_hrl.runs.digests import map_digest, refuse_changes
    from tf_hrl.runs.files import replacing
    from tf_hrl.runs.folder import RunFolder
    from tf_hrl.runs.loading import load_to_act
    from tf_hrl.serving.evaluation import (
        Recording,
        evaluate_export,
        evaluate_graph,
        load_for,
        task_of,
    )
    from tf_hrl.serving.live import LivePolicy

    env_params, mark = _task(args)
    episodes = args.episodes or mark.episodes
    if not 0 <= args.video_episode < episodes:
        raise UsageError(f"--video_episode must be from 0 to {episodes - 1}, as they are counted.")
    is_recorded = args.video or args.save_episodes or args.trace
    recording = Recording(bool(args.save_episodes), bool(args.trace)) if is_recorded else None

    def check_map(env: Any) -> None:
        if args.root_dir and not (args.accept_changes or args.env or args.env_kwarg):
            refuse_changes(RunFolder(args.root_dir), map_digest(env))

    show = partial(print, flush=True)
    if version:
        played = evaluate_export(
            version, env_params, episodes, args.seed, recording, check_map, show
        )
    else:
        graph = load_to_act(source, args.checkpoint, accept_changes=args.accept_changes)
        graph.close()  # Only its levels are needed, and the simulator may exist only once.
        played = evaluate_graph(graph, episodes, args.seed, None, env_params, recording, show)
    which = "exported weights" if args.checkpoint is None else f"checkpoint '{args.checkpoint}'"
    weights = version or f"the {which} of {source}"
    count = played.metrics["episodes"]
    print(f"Played {count} episode{'s' * (count != 1)} with {weights}", played, sep="\n")
    if played.metrics.get("cut_off_share"):
        print(f"Episodes that had not ended were cut off at {env_params.max_eval_frames:,} steps.")
    if recording and args.save_episodes:
        with replacing(args.save_episodes) as file:
            recording.write(file)
        print(f"Saved the episodes in {args.save_episodes}")
    if recording and args.video:
        policy = load_for(version, env_params) if version else LivePolicy(graph.policy)
        episode = played.episodes[args.video_episode], *recording.episode(args.video_episode)
        _record(args, policy, task_of(policy, env_params), episode)
    _show_trace(args.trace, played.trace or [])
    for line in [*(played.episodes if args.per_episode else ()), played.metrics]:
        print(json.dumps(line))
    return 0


def _check_exported_by_training(root_dir: str) -> None:
    """A trace plays the levels with the weights that training exports, and no later export's."""
    from tf_hrl.runs.folder import RunFolder

    folder = RunFolder(root_dir)
    own, latest = folder.read_record().get("exported", {}), latest_version(folder.policy)
    if latest and int(latest.name) != own.get("version"):
        raise UsageError(f"Training did not export {latest}. Name its weights with --checkpoint.")


def _show_trace(where: Path | bool | None, rows: list[dict[str, Any]]) -> None:
    from tf_hrl.runs.files import replacing

    lines = "".join(json.dumps(row) + "\n" for row in rows)
    if not isinstance(where, Path):
        print(lines, end="")
        return
    with replacing(where) as file:
        file.write(lines.encode())
    print(f"Wrote {len(rows):,} decisions to {where}")


def _check_flags(args: argparse.Namespace) -> None:
    from tf_hrl.core.checks import check_count

    if args.model_dir is not None and args.env is None:
        raise UsageError("--model_dir needs --env, the environment to play, such as Pendulum-v1.")
    if args.model_dir is not None and args.checkpoint is not None:
        raise UsageError("--checkpoint needs --root_dir: an export has only its own weights.")
    if args.model_dir is not None and args.trace:
        raise UsageError("--trace needs --root_dir: an export does not hold its critics' values.")
    if args.episodes is not None:
        check_count("--episodes", args.episodes)
    for path in (args.video, args.save_episodes, args.trace):
        if isinstance(path, Path) and path.exists() and not args.overwrite:
            raise UsageError(f"{path} exists already. Choose another name, or pass --overwrite.")


def _keyword(text: str) -> tuple[str, Any]:
    """A Python literal, or else plain text."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (equals and name.isidentifier()):
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, such as g=9.8, and not '{text}'")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError):
        return name, value


def _new_file(text: str, suffixes: list[str]) -> Path:
    path = Path(text).expanduser()
    if path.suffix.lower() not in suffixes:
        raise argparse.ArgumentTypeError(
            f"the name must end in {' or '.join(suffixes)}, and '{text}' does not"
        )
    if path.is_dir() or any(parent.is_file() for parent in path.parents):
        raise argparse.ArgumentTypeError(f"'{text}' is a folder, or lies in a file")
    return path


def _record(args: argparse.Namespace, policy: Any, env_params: Any, episode: Any) -> None:
    from tf_hrl.report.playback import Playback
    from tf_hrl.report.video import check_drawable, record_scored, record_video
    from tf_hrl.runs.loading import load_settings

    levels = load_settings(args.root_dir).graph_manager.agents_params if args.root_dir else None
    with closing(Playback.for_drawing(env_params, levels)) as playback:
        check_drawable(playback)
        if record_scored(args.video, playback, policy, *episode):
            which, row = f"episode {args.video_episode}", episode[0]
        else:
            print("The environment does not repeat an episode from its seed and its actions.")
            record_video(args.video, playback, policy)
            which, row = "a further episode, which the means leave out,", playback.outcome
    print(f"Recorded {which} in {args.video}: {json.dumps(row)}")


def _task(args: argparse.Namespace) -> tuple[Any, Any]:
    from tf_hrl.graph import EnvironmentParameters, PresetValidationParameters
    from tf_hrl.runs.loading import load_task
    from tf_hrl.serving.evaluation import changed_task

    if args.env and ":" in args.env:  # where `train` also looks for the module of a module:Id
        sys.path.append(str(Path.cwd()))
    if args.root_dir is None:
        env_params, mark = EnvironmentParameters(args.env), PresetValidationParameters()
    else:
        env_params, mark = load_task(args.root_dir, accept_changes=args.accept_changes)
    return changed_task(env_params, args.env, dict(args.env_kwarg)), mark
