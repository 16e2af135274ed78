"""Installs Stable-Baselines3, SBX, tf-agents, RLtools and Rejax, and times them beside tf_hrl.

For each preset, every library starts once per thread setting, and short trials pick its best.
The winners then take turns at timed windows, so that a change in the machine's load meets them
all. The exit status is 1 if a library fails or our lead is below its entry in LEADS.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
from typing import Any

import harness
import records
from harness import CONTENDERS, CORES, REPOSITORY, Contender, ContenderError

from tf_hrl.config.reading import read_config
from tf_hrl.core.errors import UsageError

OURS = "tf_hrl"
TRIALS = 9
LEADS = {
    "bench_td3_pendulum": 2.0,
    "bench_td3_pendulum16": 2.2,
    "bench_td3_cheetah": 2.0,
    "bench_dqn_cartpole": 1.0,
    "bench_ppo_cartpole": 1.0,
    "tensor_td3_pendulum": 1.3,
    "tensor_dqn_cartpole": 1.3,
    "tensor_ppo_cartpole": 1.3,
}
# tf-agents and SBX need different releases of TensorFlow Probability, so they cannot share one.
ENVIRONMENTS = {
    ".venv-peers": "baselines.txt",
    ".venv-peers-tf-agents": "tf_agents.txt",
    ".venv-peers-rejax": "rejax.txt",
}
PEERS = {
    "stable_baselines3": (".venv-peers", "run_baselines.py"),
    "sbx": (".venv-peers", "run_baselines.py"),
    "tf_agents": (".venv-peers-tf-agents", "run_tf_agents.py"),
    "rltools": (".venv-peers", "run_rltools.py"),
    "rejax": (".venv-peers-rejax", "run_rejax.py"),
}
TITLES = {
    OURS: OURS,
    "stable_baselines3": "SB3",
    "sbx": "SBX",
    "tf_agents": "tf-agents",
    "rltools": "RLtools",
    "rejax": "Rejax",
}
SHARED_SETTINGS = {
    "EnvironmentParameters": ("env", "num_envs"),
    "AgentParameters": ("memory_size", "updates_per_step"),
    "ScheduleParameters": ("heatup_steps",),
}


def install(name: str) -> None:
    """Makes one of the peers' environments, unless it already holds what its list asks for."""
    folder, wanted = REPOSITORY / name, CONTENDERS / ENVIRONMENTS[name]
    installed = folder / "installed.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        print(f"Installing {wanted.name} in {folder}", flush=True)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin" / "pip", "install", "-q", "-r", wanted], check=True)
        installed.write_text(wanted.read_text())


def is_on_tensor_task(preset: str) -> bool:
    return preset.startswith("tensor_")


def gin_file(preset: str) -> str:
    return str(CONTENDERS / f"{preset}.gin") if is_on_tensor_task(preset) else preset


def entrants(preset: str) -> list[str]:
    """Rejax runs only compiled environments, and the other peers only gymnasium's.

    RLtools has no discrete actions, and takes one update for a step of all its environments.
    """
    if is_on_tensor_task(preset):
        return [OURS, "rejax"]
    case = read_case(preset)
    suits_rltools = (case["algorithm"], case["num_envs"]) == ("TD3", 1)
    return [x for x in TITLES if x != "rejax" and (x != "rltools" or suits_rltools)]


def read_case(preset: str) -> dict[str, Any]:
    """The preset's settings. The peers get theirs from here, so that they cannot drift apart."""
    config = read_config([gin_file(preset)])
    agent = config.value("AgentParameters.agent").name
    own = [binding.parameter for binding in config.bindings if binding.name == agent]
    case = {
        parameter: config.value(f"{name}.{parameter}")
        for name, parameters in (SHARED_SETTINGS | {agent: own}).items()
        for parameter in parameters
    }
    return case | {"algorithm": agent.removesuffix("Agent"), "max_steps": harness.ENDLESS}


def start(stack: contextlib.ExitStack, library: str, preset: str, threads: int) -> Contender:
    if library == OURS:
        return harness.start_ours(stack, gin_file(preset), [f"train.threads = {threads}"])
    environment, script = PEERS[library]
    case = read_case(preset) | {"library": library, "threads": threads}
    contender = Contender(REPOSITORY / environment / "bin" / "python", script, case)
    stack.callback(contender.close)
    return contender


def at_its_best(
    stack: contextlib.ExitStack, library: str, preset: str, args: argparse.Namespace
) -> tuple[Contender, dict[str, Any]]:
    """The library, running at the thread setting that wins a few short trials."""
    settings = {}
    for threads in args.threads:
        contender = start(stack, library, preset, threads)
        start_up = contender.start_up()
        contender.rate(args.seconds / 5)  # for whatever is compiled on the second update
        settings[str(threads)] = contender, CORES, start_up
        # Threads that hand work to each other are sometimes quicker on one core than on several.
        if threads == 1 and harness.CAN_PIN and len(CORES) > 1:
            settings["1, pinned"] = contender, CORES[-1:], start_up
    rates: dict[str, list[float]] = {name: [] for name in settings}
    for _ in range(TRIALS):
        for name, (contender, cores, _) in settings.items():
            contender.pin(cores)
            rates[name].append(contender.rate(args.seconds / 5))
    trials = {name: round(statistics.median(each)) for name, each in rates.items()}
    winner = max(trials, key=trials.__getitem__)
    best, cores, start_up = settings[winner]
    for other in {contender for contender, _, _ in settings.values()} - {best}:
        other.process.kill()
    best.pin(cores)
    return best, {"threads": winner, "start_up": start_up}


def race(preset: str, args: argparse.Namespace) -> list[dict[str, Any]]:
    """Times each library on one preset. Ours comes first."""
    with contextlib.ExitStack() as stack:
        entered = {x: at_its_best(stack, x, preset, args) for x in entrants(preset)}
        contenders = [contender for contender, _ in entered.values()]
        windows = [[x.rate(args.seconds) for x in contenders] for _ in range(args.windows)]
    return [
        {
            "name": TITLES[library],
            "rate": statistics.median(rates),
            "low": min(rates),
            "high": max(rates),
            "megabytes": contender.last["megabytes"],
            **setting,
        }
        for (library, (contender, setting)), *rates in zip(entered.items(), *windows, strict=True)
    ]


def run(args: argparse.Namespace) -> int:
    if unknown := [preset for preset in args.presets if preset not in LEADS]:
        raise UsageError(f"{unknown[0]} is no benchmark. They are {', '.join(LEADS)}.")
    status = 0
    for preset in args.presets or LEADS:
        for library in entrants(preset)[1:]:
            install(PEERS[library][0])
        try:
            ours, *others = libraries = race(preset, args)
        except ContenderError as error:
            print(error, file=sys.stderr)
            status = 1
            continue
        records.add("peers", preset, None, libraries=libraries)
        lead = ours["rate"] / max(x["rate"] for x in others)
        print(f"{preset}: {lead:.2f} times the fastest peer", flush=True)
        status |= lead < LEADS[preset]
    return status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("presets", nargs="*", help="run only these")
    add("--threads", nargs="+", type=int, default=sorted({1, len(CORES)}), help="counts to try")
    harness.add_arguments(parser)
    return harness.exit_status(run, parser.parse_args())


if __name__ == "__main__":
    sys.exit(main())
