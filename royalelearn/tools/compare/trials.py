"""Training each variant on each seed. Every run has its own folder, so all of it can be resumed."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from royalelearn.advice import setting_words
from royalelearn.config import Config, override, profile, reading, settings
from royalelearn.config.profiles import PROFILES
from royalelearn.errors import Refusal
from royalelearn.paths import expanded
from royalelearn.run import create, loop
from royalelearn.run.opened import Observer
from royalelearn.run.resume import Consent, resume
from royalelearn.run.start import default_folder, start
from royalelearn.storage import folders, logs, trust
from royalelearn.storage.trust import Imports
from royalelearn.tree import digest

__all__ = ["Budget", "Variant", "train", "variants"]


class Budget(NamedTuple):
    """What each run gets. One of the two is None."""

    battles: int | None
    minutes: float | None


class Variant(NamedTuple):
    """One side of a comparison."""

    label: str
    """Its values of the settings that differ."""
    config: Config


def variants(base: Config, texts: Sequence[str]) -> list[Variant]:
    """Each text is `key=value` changes with spaces between, a config file, or "default"."""
    configs = [_config(base, text) for text in texts]
    values, usual = [settings(config) for config in configs], settings(base)
    differing = [key for key in usual if any(each[key] != values[0][key] for each in values)]
    labels = [
        " ".join(setting_words(key, each[key])[1] for key in differing if each[key] != usual[key])
        or "default"
        for each in values
    ]
    if len(set(labels)) < max(2, len(labels)):
        raise Refusal(
            "A comparison needs two or more variants that all differ. To compare a setting with "
            'itself, give one of them other seeds, as with "master_seed=100".'
        )
    return list(map(Variant, labels, configs))


def _config(base: Config, text: str) -> Config:
    if text.strip() in ("", "default"):
        return base
    if "=" not in text:
        values = reading.read(expanded(text))
        if "profile" in values:
            profile(name := str(values.pop("profile")))  # refuses one that there is not
            base = override(base, PROFILES[name])
        return override(base, values, text)
    return override(
        base, reading.assignments(re.split(r"\s+(?=[\w.]+=)", text.strip())), repr(text)
    )


def train(
    variant: Variant, seed: int, budget: Budget, observer: Observer, imports: Imports
) -> Path | None:
    """The run's folder once it has had its budget, or None if it was stopped before that."""
    config, runtime = variant.config, variant.config.runtime
    name = f"compare-{digest((budget, settings(Config(runtime=runtime))))[:6]}"
    config = override(
        config, {"master_seed": config.experiment.master_seed + seed, "run_name": name}
    )
    state = create.init(config, imports)
    folder = default_folder(state, config.runtime)
    if folders.checkpoints(folder):
        consent = Consent([*imports, *trust.own_code(config.experiment)], dirty=True)
        outward = {
            k: v
            for k, v in trust.outward(config).items()
            if k not in ("runs_dir", "checkpoint.strict_load")
        }
        opening = resume(folder, outward, observer, consent, runtime.code)
    else:
        opening = start(config, observer, imports, state=state)
    with opening as run:
        times = [row["time/iteration"] for _, row in logs.backwards(folder / logs.METRICS)]
        # A run that is within half an iteration of its time has had it.
        seconds = None if budget.minutes is None else 60 * budget.minutes - sum(times)
        if seconds is not None and times and seconds < times[0] / 2:
            seconds = 0
        was_stopped = loop.train(run, loop.Limits(seconds=seconds, battles=budget.battles))
    return None if was_stopped else folder
