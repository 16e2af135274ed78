"""Trains each agent on a GPU and on the CPU, compares the two, and prints the manual's table.

Both start from the same state and take the same few steps. The exit status is 1 if they differ.
"""

import argparse
import sys
from typing import Any

import gpu_cases as cases


def stepper(graph: Any) -> Any:
    """A function that takes some batched steps of training, or of heatup."""
    import tensorflow as tf

    never = tf.fill([graph.collector.scheduled.shape[1]], tf.constant(tf.int64.max, tf.int64))

    def take(steps: int, heatup: bool = False) -> None:
        with tf.device(graph.device):
            arguments = tf.constant(steps, tf.int64), tf.constant(heatup), never
            taken, _ = graph.collector.loop.program(*arguments)
        if int(taken) != steps:
            sys.exit("error: The loop stopped early, as it does at a value that is not finite.")

    return take


def compare(name: str, device: str, seconds: float) -> bool:
    # The card comes first, since asking for "cpu" hides it from a process that has not yet used it.
    graphs = [cases.build(name, cases.CASES[name], each) for each in (device, "cpu")]
    steps, rates, states = cases.checked_steps(graphs[0]), [], []
    graphs[0].set_state(graphs[1].get_state())
    for graph in graphs:
        take = stepper(graph)
        take(cases.HEATUP_STEPS, heatup=True)
        take(steps)
        states.append(graph.get_state())
        rates.append(cases.rate(take, steps, graph.collector.env.rows, seconds))
    numbers = [key for key, x in states[1].items() if x.dtype.kind in "biuf"]
    worst = cases.difference(*([state[key] for key in numbers] for state in states))
    cases.print_row(
        f"`{name}`", f"{worst:.1e}", *(f"{x:,.0f}" for x in rates), f"{rates[0] / rates[1]:.2f}"
    )
    return worst <= cases.TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=cases.CASES, default=list(cases.CASES))
    parser.add_argument("--device", default="gpu", help="gpu or gpu:N")
    parser.add_argument("--seconds", type=float, default=2.0, help="the length of a timed window")
    args = parser.parse_args()
    cases.start_tensorflow()
    from tf_hrl.core.errors import UsageError
    from tf_hrl.training.device import choose_device

    try:
        device = choose_device(args.device)
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    cases.print_row("Preset", "Largest difference", f"{device}, steps/s", "CPU, steps/s", "Ratio")
    cases.print_row(*["---"] * 5)
    agreed = [compare(name, args.device, args.seconds) for name in args.presets]
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
