"""Export a run's weights as the next version under its policy/ folder."""

import argparse
from contextlib import closing

from tf_hrl.cli.train import add_trust_arguments
from tf_hrl.core.process import hide_gpus, import_tensorflow


def checkpoint(text: str) -> str | int:
    return text if text in ("best", "last") else int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--root_dir", required=True, metavar="DIR", help="the run's folder")
    parser.add_argument(
        "--checkpoint",
        type=checkpoint,
        metavar="WHICH",
        help="best, last, or the step of a checkpoint (default: the config's train.export)",
    )
    parser.add_argument("--tflite", action="store_true", help="also write a TFLite model")
    add_trust_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from tf_hrl.runs.folder import RunFolder

    folder = RunFolder(args.root_dir)
    folder.read_record()  # Refuses a wrong folder before the seconds that TensorFlow takes to load.
    import_tensorflow()
    hide_gpus()

    from tf_hrl.runs.loading import load_to_act
    from tf_hrl.serving.export import export_policy

    with closing(
        load_to_act(folder.root, args.checkpoint, accept_changes=args.accept_changes)
    ) as graph:
        path = export_policy(graph.policy, folder.policy, tflite=args.tflite)
    print(*graph.policy.notes, f"Exported to {path}", sep="\n")
    return 0
