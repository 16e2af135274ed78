"""Export a run's weights as the next version under its policy/ folder."""

import argparse

from tf_hrl.core.process import import_tensorflow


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


def run(args: argparse.Namespace) -> int:
    from tf_hrl.runs.folder import RunFolder

    folder = RunFolder(args.root_dir)
    folder.read_record()  # Refuses a wrong folder before the seconds that TensorFlow takes to load.
    import_tensorflow()

    from tf_hrl.runs.loading import load_run
    from tf_hrl.serving.export import export_policy

    graph = load_run(folder.root, args.checkpoint)
    try:
        path = export_policy(graph.policy, folder.policy, tflite=args.tflite)
    finally:
        graph.close()
    print(*graph.policy.notes, f"Exported to {path}", sep="\n")
    return 0
