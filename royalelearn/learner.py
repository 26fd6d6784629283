"""`Learner`: the training loop behind one object, as royalegym's quickstart uses it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from math import ceil
from pathlib import Path
from typing import Any

from royalelearn import advice
from royalelearn.config import Code, Config, Runtime, decks, geometry, keys, override, sizing
from royalelearn.config.experiment import SCRIPTS
from royalelearn.errors import Refusal, nearest, refuse_if
from royalelearn.paths import Where, expanded
from royalelearn.rollout.bot import Bot
from royalelearn.run import create
from royalelearn.run.console import Screen
from royalelearn.run.resume import Consent, resume
from royalelearn.run.start import start
from royalelearn.state import State
from royalelearn.storage import bots, checkpoint, folders, formats, trust
from royalelearn.storage.trust import Imports

__all__ = ["Learner"]

_RESIDUAL_RATE = 5e-4
"""The default learning rate is tuned for the default network, and is too high for this one."""


class Learner:
    """Trains on the env that `build_env()` returns, in `save_dir`.

    A keyword left as None keeps royalelearn's default, or the value that the run was saved with.
    `settings` takes any other config key. docs/learner.md lists what each keyword sets.
    """

    @advice.speaking_to("learner")
    def __init__(
        self,
        build_env: Callable[[], Any],
        *,
        deck: Any = None,
        against: Any = None,
        n_envs: int | None = None,
        opponent: Any = None,
        device: str | None = None,
        threads: int | None = None,
        seed: int | None = None,
        save_dir: Where = "runs/royalelearn",
        resume: bool = True,
        timestep_limit: int | None = None,
        checkpoint_every: int | None = None,
        n_checkpoints_to_keep: int | None = None,
        trunk_channels: int | None = None,
        trunk_blocks: int | None = None,
        critic_hidden: int | None = None,
        steps_per_update: int | None = None,
        ppo_epochs: int | None = None,
        ppo_batch_size: int | None = None,
        ppo_minibatch_size: int | None = None,
        policy_lr: float | None = None,
        critic_lr: float | None = None,
        ppo_ent_coef: float | None = None,
        ppo_clip_range: float | None = None,
        gae_gamma: float | None = None,
        gae_lambda: float | None = None,
        standardize_returns: bool | None = None,
        vram_fraction: float | str | None = None,
        viser: bool = False,
        log_to_wandb: bool = False,
        wandb_project_name: str | None = None,
        wandb_group_name: str | None = None,
        wandb_run_name: str | None = None,
        verbose: bool = False,
        settings: Mapping[str, Any] | None = None,
        imports: Imports = (),
        allow_identity_drift: bool = False,
    ) -> None:
        if not callable(build_env):
            raise Refusal("Learner takes a function that builds an env, not an env itself.")
        is_residual = trunk_channels is not None or trunk_blocks is not None
        given = keys.dotted(settings or {})
        create.refuse_env_keys(given)
        refuse_if(given.keys() & {"run_name", "runs_dir"}, "save_dir names the folder, and not")
        if is_residual and policy_lr is None and "ppo.learning_rate" not in given:
            policy_lr = _RESIDUAL_RATE
        wanted = {
            "device": device,
            "rollout.workers": threads,
            "master_seed": seed,
            "timestep_limit": timestep_limit,
            "checkpoint.keep": n_checkpoints_to_keep,
            "net.kind": "residual" if is_residual else None,
            "net.trunk_channels": trunk_channels,
            "net.trunk_blocks": trunk_blocks,
            "net.critic_hidden": critic_hidden,
            "ppo.epochs": ppo_epochs,
            "ppo.batch_size": ppo_batch_size,
            "ppo.minibatch_size": ppo_minibatch_size,
            "ppo.learning_rate": policy_lr,
            "ppo.critic_learning_rate": critic_lr,
            **{f"ppo.entropy_{head}": ppo_ent_coef for head in ("wait", "card", "tile")},
            "ppo.clip_range": ppo_clip_range,
            "ppo.gamma": gae_gamma,
            "ppo.gae_lambda": gae_lambda,
            "ppo.scale_returns": standardize_returns,
            "vram_fraction": None if vram_fraction == "auto" else vram_fraction,
            "sinks.viser": viser,
            "sinks.wandb": log_to_wandb,
            "sinks.wandb_project": wandb_project_name,
            "sinks.wandb_group": wandb_group_name,
            "sinks.wandb_name": wandb_run_name,
        }
        mix, opponents = _opposition(opponent)
        changes = {key: value for key, value in wanted.items() if value is not None} | mix
        changes |= decks.of_flags(deck, against)
        if (changes | given).keys() & decks.DECK_KEYS:
            changes["env.replaces_deck"] = True
        self._code = Code(build_env=build_env, opponents=opponents)
        usual = Config(runtime=Runtime(code=self._code))
        config = override(usual, changes | given, "Learner's keywords and settings")
        sizes = _sizes(config, n_envs, steps_per_update, checkpoint_every)
        self._changes = keys.dotted(changes) | sizes | given
        self._derives_table = "rollout.table_size" in sizes.keys() - given.keys()
        doubled = {key: value for key, value in wanted.items() if value and "entropy" not in key}
        doubled |= {k: v for k, v in (("env.deck", deck), ("env.opponent_decks", against)) if v}
        doubled |= {key: value for key, value in sizes.items() if key != "rollout.table_size"}
        refuse_if(
            (key for key, value in doubled.items() if given.get(key, value) != value),
            "A keyword and `settings` give these different values",
        )
        self.config = override(usual, self._changes, "Learner's keywords and settings")
        # The script that holds `build_env` is edited between runs. What its env does is checked.
        self._consent = Consent(
            imports=[*imports, *trust.own_code(self.config.experiment)],
            dirty=True,
            drift=allow_identity_drift,
            new_env=True,
        )
        self.save_dir, self._may_resume, self._verbose = expanded(save_dir), resume, verbose
        self.state: State | None = None
        """The latest state, once `learn` has run."""
        folders.refuse_foreign(self.save_dir)
        folders.refuse_others_files(self.save_dir)

    @advice.speaking_to("learner")
    def learn(self, total_steps: int | None = None) -> "Learner":
        """Train until the run has `total_steps` timesteps in all, or until Ctrl-C."""
        from royalelearn.run import loop

        saved = bool(folders.checkpoints(self.save_dir))
        if saved and not self._may_resume:
            raise Refusal(f"{self.save_dir} holds a run. Pass resume=True, or another save_dir.")
        with Screen(self._verbose) as screen:
            if saved:
                opening = resume(
                    self.save_dir, self._on_resume(), screen, self._consent, self._code
                )
            else:
                opening = start(self.config, screen, self._consent.imports, self.save_dir)
            with opening as run:
                self._may_resume = True
                limits = [
                    limit
                    for limit in (total_steps, run.runtime.timestep_limit or None)
                    if limit is not None
                ]
                try:
                    loop.train(run, loop.Limits(timesteps=min(limits, default=None)))
                finally:
                    self.state = run.state
                done = run.state.counters.timesteps
                way_on = "Run this again to go on."
                if reached := [limit for limit in limits if limit <= done]:
                    name = "total_steps" if reached[0] == total_steps else "timestep_limit"
                    way_on = f"That reaches {name} = {reached[0]:,}. Raise it to go on."
                screen.say(f"Saved at {done:,} timesteps. {way_on}")
        return self

    def _on_resume(self) -> dict[str, Any]:
        """Tables are sized for the machine once, since their size changes a run's bytes."""
        changes = dict(self._changes)
        with suppress(Refusal):  # the resume will say what is wrong
            stored = formats.manifest(folders.locate(self.save_dir))["config"]
            battles = keys.dotted(stored).get("rollout.battles")
            if self._derives_table and battles == changes["rollout.battles"]:
                del changes["rollout.table_size"]
        return changes

    @advice.speaking_to("learner")
    def save(self, path: Where) -> Path:
        """Write the bot to a small folder that `load_policy` reads."""
        state = self.state or checkpoint.load(self.save_dir, self._consent.imports)
        if note := bots.export(bots.bot_of(state), path):
            Screen().say(note)
        return expanded(path)

    @staticmethod
    def load_policy(path: Where, greedy: bool = False, imports: Imports = ()) -> Bot:
        return bots.load_bot(path, greedy=greedy, imports=imports)

    @staticmethod
    def load_env(path: Where, imports: Imports = ()) -> Any:
        """The env that a saved bot was trained in."""
        return bots.load_bot(path, imports=imports).make_env()


def _opposition(opponent: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that make `opponent` the only one, and the object itself if it is one."""
    if opponent is None:
        return {}, {}
    if isinstance(opponent, str):
        name, objects = opponent.replace("_", "-"), {}
        if name not in (*SCRIPTS, "self"):
            raise Refusal(f"There is no opponent {opponent!r}{nearest(name, [*SCRIPTS, 'self'])}")
    elif callable(getattr(opponent, "act", None)):
        name = f"<{type(opponent).__name__}>"
        objects = {name: opponent}
    else:
        raise Refusal(
            f"An opponent is a name or has act(obs, mask, rng), and {opponent!r} is neither."
        )
    if name == "self":
        return {
            "ladder.mix": {"mirror": 0.75, "pool": 0.25, "scripted": 0},
            "ladder.scripted_opponents": [],
        }, {}
    return {
        "ladder.mix": {"mirror": 0, "pool": 0, "scripted": 1},
        "ladder.scripted_opponents": [name],
    }, objects


def _sizes(
    config: Config, n_envs: int | None, steps_per_update: int | None, checkpoint_every: int | None
) -> dict[str, int]:
    """Learner counts timesteps and envs, and a config counts whole battles and env steps."""
    given = {"n_envs": n_envs, "steps_per_update": steps_per_update}
    refuse_if(
        (f"{name} = {n}" for name, n in given.items() if n is not None and n < 1),
        "These must be 1 or more",
    )
    mix, sizes = config.experiment.ladder.mix, {}
    seats = 1 + mix.mirror / (mix.mirror + mix.pool + mix.scripted)
    if checkpoint_every is not None:
        sizes["checkpoint.every_env_steps"] = ceil(checkpoint_every / seats)
    if n_envs or steps_per_update:
        at_once = n_envs or 1
        wanted = (steps_per_update or 1) / (seats * geometry(config).cycles)
        sizes["rollout.battles"] = battles = at_once * ceil(wanted / at_once)
        each = ceil((n_envs or battles) / sizing.cores_here())
        usual = int(sizing.resolved(config.experiment).rollout.table_size)
        sizes["rollout.table_size"] = each if n_envs else min(each, usual)
    return sizes
