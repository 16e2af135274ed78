"""Training from Python: `Model` and `load`."""

import dataclasses
import gc
import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from tf_hrl.api.auto import choice_for, with_preset
from tf_hrl.api.callbacks import ModelCallbacks, Progress
from tf_hrl.api.instances import EnvironmentInstance, as_env
from tf_hrl.api.isolation import Isolation
from tf_hrl.api.race import Race, obstacle_in
from tf_hrl.api.run import Run
from tf_hrl.api.summary import summarize
from tf_hrl.api.values import apply_arguments, base_config, with_dataset
from tf_hrl.config.presets import AUTO
from tf_hrl.config.statements import Config
from tf_hrl.config.trust import is_trusting, trusting
from tf_hrl.core.checks import check_count
from tf_hrl.core.errors import UsageError
from tf_hrl.core.layers import check_backend
from tf_hrl.core.signals import deferring_interrupt
from tf_hrl.graph import Callback, EnvironmentParameters
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.report.video import filming
from tf_hrl.runs.checkpoints import Arrays, Checkpoints
from tf_hrl.runs.configured import RunConfig
from tf_hrl.runs.contents import (
    Fingerprint,
    Stored,
    find_stored,
    fingerprint,
    holds_a_run,
    replacing_run,
)
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.stored_config import read_stored
from tf_hrl.serving.evaluation import Recording, changed_task, evaluate_graph
from tf_hrl.serving.live import LivePolicy
from tf_hrl.serving.versions import MODEL_FILE, latest_version
from tf_hrl.training.evaluation import Evaluation
from tf_hrl.training.snapshot import holding_weights


class Model:
    """An agent or a hierarchy, with its environments and all the state of its training.

    Args:
        config: A preset's name, the path of a gin file, a list of those, or a graph manager. With
            only `env`, it is 'auto'.
        env: A gymnasium id, a function or class that makes an environment, or one that is already
            made. By default the config's.
        seed: Decides every random draw. By default the config's, or 0.
        settings: Python values by the left side of a binding, such as `"TD3Agent.discount"`. They
            override the config.
        dataset: Recorded episodes to learn from: a file, a folder, or a Minari id or dataset.
        init_from: A run whose exported weights every level starts from. Without `config`, that
            run's config is taken too.
        trust: Whether someone else's run that the config reads may name code to import and call.
    """

    _run: Run | None = None  # None once it is closed
    _training: ModelCallbacks | None = None  # those of the call of `train` that is under way
    _race: Race | None = None  # until `auto` has decided
    _policy: LivePolicy | None = None
    _policy_has: Arrays | None = None  # the weights that it acts with, if not the present ones
    _last_folder: RunFolder | None = None

    def __init__(
        self,
        config: str | Path | Sequence[str | Path] | GraphManager | None = None,
        env: Any = None,
        seed: int | None = None,
        settings: Mapping[str, Any] | None = None,
        dataset: Any = None,
        *,
        init_from: str | Path | None = None,
        trust: bool = False,
    ) -> None:
        if init_from is not None and isinstance(settings, Mapping | None):
            settings = {**(settings or {}), "train.init_from": init_from}
            config = RunFolder(init_from).existing_config() if config is None else config
        started = time.monotonic()
        with trusting(trust):
            base = base_config(AUTO if config is None and env is not None else config)
            settings = with_dataset(base, env, settings, dataset)
            self._open(apply_arguments(base, env, seed, settings), None, started)

    @property
    def env_steps(self) -> int:
        """The steps so far, over all environments. Heatup counts, and evaluation does not."""
        return self.run.graph.env_steps if self._run else self._closed_at

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of training and evaluation metrics so far, as in `metrics.jsonl`."""
        return list(map(json.loads, self.run.results.lines if self._run else self._closed_lines))

    @property
    def graph(self) -> GraphManager:
        """The built graph manager, whose `levels` hold the agents and their networks."""
        return self.run.graph

    @property
    def run(self) -> Run:
        if self._run is None:
            raise UsageError("The model is closed. Make a new one, or load it from its folder.")
        return self._run

    def train(
        self,
        steps: int | None = None,
        *,
        callbacks: Iterable[Callback] = (),
        root_dir: str | Path | None = None,
        progress_bar: bool = True,
    ) -> None:
        """Trains further. Two calls give the same model as one call with the sum of their steps.

        Ctrl-C ends it within about a second with `KeyboardInterrupt`, and the model stays usable.
        Under `auto`, a first call that is long enough may spend some of its steps on a race.

        Args:
            steps: Environment steps, or offline, updates. By default what an interrupted call left,
                or else the rest of the config's schedule.
            callbacks: Instances of `Callback`.
            root_dir: A run folder to write meanwhile, with checkpoints, as the train command does.
            progress_bar: Whether to show one.
        """
        if self._training:
            raise UsageError("The model is training already. Call train again when that returns.")
        self._refuse_if_spoilt()
        end, hooks = self._end_after(steps), ModelCallbacks(self, callbacks)
        folder = None if root_dir is None else RunFolder(root_dir)
        with ExitStack() as stack:
            if folder and not stack.enter_context(self._claiming(folder)):
                raise UsageError(
                    f"{folder.root} holds another run. Go on with that one through tf_hrl.load, or "
                    "choose another root_dir."
                )
            self.run.max_steps = end
            if self._hold_race(hooks):
                with self._working(), self._followed_by(hooks):
                    self._train(hooks, folder, progress_bar)

    def stop(self) -> None:
        """Makes `train` return, when called by a callback or by another thread."""
        if training := self._training:
            training.stop_wished = True

    def evaluate(
        self,
        episodes: int | None = None,
        *,
        seed: int = 0,
        checkpoint: str | int | None = None,
        env: Any = None,
        env_kwargs: Mapping[str, Any] | None = None,
        trace: bool = False,
    ) -> Evaluation:
        """Plays episodes that training never plays, without noise and without changing the model.

        Args:
            episodes: By default those of the config's pass threshold, or 50.
            seed: Picks the episodes, as `--seed` of the evaluate command does.
            checkpoint: "last" for the present weights, "best" for those of the best evaluation, or
                the step of a checkpoint in the folder that the model last wrote or came from.
                By default the config's `train.export`, which is "best".
            env: Another environment with the same spaces.
            env_kwargs: Arguments for making the environment, over those of the config.
            trace: Whether the result's `trace` lists each decision, with the values behind it.
        """
        if episodes is None:
            episodes = self.graph.preset_validation_params.episodes
        episodes, seed = check_count("episodes", episodes), check_count("seed", seed, minimum=0)
        (weights, which), task = self._weights(checkpoint), self._task(env, env_kwargs)
        recording = Recording(with_observations=False, with_decisions=True) if trace else None
        with self._working(seed):
            played = evaluate_graph(self.graph, episodes, seed, weights, task, recording)
        return dataclasses.replace(played, weights=which)

    def act(
        self,
        observation: Any,
        is_first: Any = None,
        action_mask: Any = None,
        info: Any = None,
        *,
        checkpoint: str | None = None,
    ) -> Any:
        """Chooses an action without noise, for one observation or for a batch.

        The model keeps its goals, clocks and memory between calls, as an export does.

        Args:
            observation: As the environment gives it. In a batch every array has one more axis.
            is_first: Whether an episode starts here: one flag, or one for each in the batch. A
                policy with goals or memory must be told when its first episode starts.
            action_mask: The environment's mask, if it has one outside the observation.
            info: What came with the observation, if there are events that are flags in it.
            checkpoint: "best" or "last", as for `evaluate`.
        """
        if checkpoint not in (None, "best", "last"):
            raise UsageError(f'act takes the checkpoint "best" or "last", not {checkpoint!r}.')
        weights, _ = self._weights(checkpoint)
        if self._policy is None or weights is not self._policy_has:
            with self._working(seed=0), holding_weights(self.graph.collector.stack, weights):
                self._policy = self._policy or LivePolicy(self.graph.policy)
                self._policy.keep_weights(weights is not None)
                self._policy_has = weights
        return self._policy.act(observation, is_first, action_mask, info)

    def save(self, root_dir: str | Path) -> None:
        """Writes an ordinary run folder, with the replay and an export, for `load` or any command.

        Another run that is in the folder moves into its `replaced/`, so nothing is lost.
        """
        self._refuse_if_spoilt()
        if self._race and self._training:
            raise UsageError("The presets are racing, so there is no run to save yet.")
        self._take_leader("the model is saved first")
        folder = RunFolder(root_dir)
        with self._working(seed=0), self._claiming(folder) as is_free:
            with nullcontext() if is_free else replacing_run(folder):
                self.run.save(folder)
            self.run.score_export(folder)

    def export(
        self, policy_dir: str | Path, *, checkpoint: str | int | None = None, tflite: bool = False
    ) -> Path:
        """Writes a SavedModel as the next version in `policy_dir`, and returns that version's path.

        Args:
            policy_dir: A folder of versions, or the model's own run folder.
            checkpoint: As for `evaluate`.
            tflite: Whether to write a TFLite model too.
        """
        (weights, _), versions = self._weights(checkpoint), self._versions_in(RunFolder(policy_dir))
        with self._working(seed=0):
            return self.run.export(versions, weights, tflite)

    def close(self) -> None:
        """Closes the model's environments and frees its memory. Its metrics stay readable."""
        if self._training:
            raise UsageError("The model is training. Call stop, and close it when train returns.")
        if self._race:
            self._race.close()
        if self._run:
            self._closed_at, self._closed_lines = self.env_steps, self.run.results.lines
            self.graph.close()
            self._run = self._race = self._policy = self._policy_has = None
            gc.collect()  # The replay hangs on circles of references, and may be large.

    def __repr__(self) -> str:
        if self._run is None:
            return f"<Model, closed at step {self.env_steps:,}>"
        agents = " over ".join(type(level.agent or level).__name__ for level in self.graph.levels)
        head = f"<Model of {agents}, seed {self.run.settings.seed}, at step {self.env_steps:,}>"
        return "\n".join([head, *summarize(self.graph.collector, self.graph.dataset_summary)])

    def __reduce__(self) -> Any:
        raise UsageError("A Model cannot be pickled or copied. Use its save, and tf_hrl.load.")

    def _open(
        self,
        config: Config,
        stored: Stored | None,
        started: float,
        accept_changes: bool = False,
        device: str | None = None,
        eager: bool = False,
        ray: str | None = None,
    ) -> None:
        check_backend()
        self._isolation, self._trust = Isolation(config), is_trusting()
        self._claimed: set[Path] = set()
        self._own_folders: dict[Path, Fingerprint] = {}
        with self._isolation.entered():
            choice = choice_for(config, stored and stored.record.get("preset"))
            chosen = with_preset(config, choice.presets[0]) if choice else config
            resumed = (stored.folder, stored.record, accept_changes) if stored else ()
            run = Run(RunConfig(chosen, *resumed), started)
            with run.config.in_force(), ExitStack() as on_failure:
                on_failure.callback(run.graph.close)
                run.build(stored, device, eager, ray)
                on_failure.pop_all()
        self._run = run
        if stored:
            self._remember(stored.folder, stored.fingerprint)
        if choice and len(choice.presets) > 1:
            favourite = Model.__new__(Model)  # This model again, but with no race to hold.
            vars(favourite).update(vars(self))
            opened = partial(open_model, stored=None, started=started, device=device, eager=eager)
            self._race = Race(choice, favourite, lambda name: opened(with_preset(config, name)))
            if obstacle := obstacle_in(run):
                self._take_leader(obstacle)
        elif choice:
            run.record["preset"] = choice.presets[0]
            choice.announce()

    def _hold_race(self, hooks: ModelCallbacks) -> bool:
        """Decides any race that `auto` has left open. Returns False if it is stopped first."""
        if self._race:
            with trusting(self._trust), self._isolation.entered(seed=0), self._followed_by(hooks):
                self._race.play(self.run.max_steps, hooks)
            if not hooks.stop_wished:
                self._take_leader("the run is too short")
        return self._race is None

    def _take_leader(self, obstacle: str) -> None:
        """Ends any race. `obstacle` says why, if it has not begun."""
        if race := self._race:
            winner, self._race = race.finish(self.run.max_steps, obstacle), None
            self._run, self._isolation, self._policy = winner._run, winner._isolation, None

    @contextmanager
    def _followed_by(self, hooks: ModelCallbacks) -> Iterator[None]:
        self._training = hooks
        try:
            yield
        finally:
            self._training = None

    def _train(self, hooks: ModelCallbacks, folder: RunFolder | None, progress_bar: bool) -> None:
        run, graph = self.run, self.graph
        # Its owner may have stepped it since.
        graph.simulator_was_used |= isinstance(graph.env_params.env, EnvironmentInstance)
        followers: list[Callback] = [run]
        with run.training(), ExitStack() as stack:
            if folder:
                films = filming(graph, folder.videos, lambda: run.results.best_line)
                followers += stack.enter_context(films)
                stack.enter_context(run.recording(folder, hooks.on_saved))
            if progress_bar:
                bar = Progress(graph.env_steps, run.planned_steps(), graph.step_name)
                followers.append(stack.enter_context(closing(bar)))
            interrupts = stack.enter_context(deferring_interrupt(graph.stop))
            run.is_finished = graph.improve([*followers, hooks], run.max_steps)
        if interrupts:
            raise KeyboardInterrupt

    def _refuse_if_spoilt(self) -> None:
        if failure := self.graph.spoilt_by:
            raise UsageError(
                "The present weights and the replay may hold NaN, since training failed: "
                f"{failure} Load an earlier checkpoint, or make a new model. The weights "
                "of the best evaluation, if there was one, can still be evaluated and exported."
            )

    def _end_after(self, steps: int | None) -> int | None:
        now, asked = self.env_steps, self.run.max_steps or 0
        if steps is None:
            return self.run.max_steps if asked > now or not self.run.is_finished else None
        # The last call ended with a whole batched step, and what that went over counts here.
        start = asked if 0 <= now - asked < self.graph.collector.total_rows else now
        return start + check_count("steps", steps)

    def _weights(self, checkpoint: str | int | None) -> tuple[Arrays | None, str]:
        """The weights, or None for the present ones, and words for which they are."""
        checkpoint = self.run.settings.export if checkpoint is None else checkpoint
        _, best_line, best_weights = self.run.results
        if checkpoint == "best" and best_line:
            return best_weights, f"the best weights (step {best_line['env_steps']:,})"
        if checkpoint in ("best", "last"):  # The last are also the best until an evaluation.
            self._refuse_if_spoilt()
            return None, "the last weights"
        if self._last_folder is None:
            raise UsageError(
                f'checkpoint must be "last" or "best", not {checkpoint!r}. A step needs a folder: '
                "that of load, save or train(root_dir=...)."
            )
        weights, step = Checkpoints(self._last_folder.checkpoints).weights(checkpoint)
        return weights, f"the weights of step {step:,}"

    def _versions_in(self, folder: RunFolder) -> Path:
        """Where an export must go so that `load_policy` on the same path finds it."""
        if (folder.root / MODEL_FILE).exists():
            raise UsageError(f"{folder.root} is one version. Export to the folder that holds it.")
        if not folder.record.exists():
            return folder.policy if latest_version(folder.policy) else folder.root
        if not self._owns(folder):
            raise UsageError(
                f"{folder.root} holds another run, whose policy this export would pass for. Choose "
                "another policy_dir."
            )
        return folder.policy

    def _task(self, env: Any, env_kwargs: Any) -> EnvironmentParameters | None:
        """The environment that `evaluate` is asked for, or None for the graph's own."""
        if not isinstance(env_kwargs, Mapping | None):
            raise UsageError(f"env_kwargs must be a dict of arguments, not {env_kwargs!r:.100}.")
        own = self.graph.env_params
        if env is None:
            return changed_task(own, None, env_kwargs) if env_kwargs else None
        env = as_env(env)
        if isinstance(own.env, EnvironmentInstance):  # which `env` may well be, or may wrap
            own = dataclasses.replace(own, single_copy=False)
            self.graph.simulator_was_used = True
        implied = env.parameters if isinstance(env, EnvironmentInstance) else {}
        return dataclasses.replace(changed_task(own, env, env_kwargs), **implied)

    @contextmanager
    def _working(self, seed: int | None = None) -> Iterator[None]:
        with trusting(self._trust), self._isolation.entered(seed), self.run.config.in_force():
            yield

    @contextmanager
    def _claiming(self, folder: RunFolder) -> Iterator[bool]:
        """Locks a folder. Yields whether it is free: the model's own, or with nothing to lose."""
        if (root := folder.root.resolve()) in self._claimed:
            raise UsageError(f"train is writing {folder.root} already. Save to another folder.")
        with folder.claimed():
            is_free = self._owns(folder) or not holds_a_run(folder)
            self._claimed.add(root)
            try:
                yield is_free
                is_free = True  # What it held has been replaced.
            finally:
                self._claimed.remove(root)
                if is_free:
                    self._remember(folder, fingerprint(folder))

    def _owns(self, folder: RunFolder) -> bool:
        """Whether the model is writing the folder, or it is as the model read or left it."""
        root = folder.root.resolve()
        return root in self._claimed or self._own_folders.get(root) == fingerprint(folder)

    def _remember(self, folder: RunFolder, as_it_is: Fingerprint) -> None:
        self._last_folder = RunFolder(folder.root.resolve())
        self._own_folders[self._last_folder.root] = as_it_is


def open_model(
    config: Config,
    stored: Stored | None,
    started: float,
    accept_changes: bool = False,
    device: str | None = None,
    eager: bool = False,
    ray: str | None = None,
) -> Model:
    """The model of a config that is read already, going on from what is `stored`."""
    model = Model.__new__(Model)
    model._open(config, stored, started, accept_changes, device, eager, ray)
    return model


def hold_race(model: Model, callbacks: Iterable[Callback]) -> bool:
    """Does the first part of `Model.train`. Returns False if the race is stopped."""
    return model._hold_race(ModelCallbacks(model, callbacks))


def load(
    root_dir: str | Path,
    env: Any = None,
    settings: Mapping[str, Any] | None = None,
    *,
    trust: bool = False,
    accept_changes: bool = False,
) -> Model:
    """The model of a run folder, at its last checkpoint. Training goes on from there exactly.

    Args:
        root_dir: What `Model.save` or the train command wrote. It is only read.
        env: The environment again, if `config.gin` could not hold it.
        settings: The other values that it could not hold, and any that may change on resuming.
        trust: Whether to import and call the code that someone else's run names.
        accept_changes: Whether to go on although the run's code, files or map have changed.
    """
    started, folder = time.monotonic(), RunFolder(root_dir)
    with trusting(trust):
        config, stored = read_stored(folder), find_stored(folder)
        if stored is None:
            raise UsageError(f"{folder.root} has no checkpoint yet. Train the run first.")
        config = apply_arguments(config, env, None, settings)
        return open_model(config, stored, started, accept_changes)
