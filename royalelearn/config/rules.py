"""How settings go together: which conflict, and which would have no effect."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from msgspec import structs

from royalelearn import advice
from royalelearn.config import decks
from royalelearn.config.experiment import SCRIPTS, UNNAMED, Constant, EnvConfig, Piecewise, Schedule
from royalelearn.config.runtime import Config
from royalelearn.errors import nearest

__all__ = ["SMOKE_NET", "conflicts", "idle"]

SMOKE_NET = {"token_width": 8, "hidden": 16, "critic_hidden": 8}
"""The smoke profile's sizes, which may stay when another network is tried on it."""

_NOT_IN_NAMES = '/\\:*?"<>|'
_REPLACED_BY = {
    "state_mutator": decks.DECK_KEYS,
    "reward_fn": ("env.reward.",),
}
_UNREAD_BY = {
    "lanes": ("net.trunk_channels", "net.trunk_blocks", "net.separate_trunks", "ppo.bfloat16"),
    "residual": (
        "net.token_width",
        "net.hidden",
        "net.move_blocks",
        "ppo.muon",
        "ppo.forecast_weight",
    ),
}


def idle(config: Config, key: str) -> str | None:
    """Why nothing would read this key, or None if something does."""
    experiment, net, name = config.experiment, config.experiment.net, key.rpartition(".")[2]
    for slot, keys in _REPLACED_BY.items():
        if key.startswith(keys) and getattr(experiment.env, slot):
            way_on = advice.setting(f"env.{slot}", None)
            return f"beside env.{slot}, which replaces it. To do without that, add {way_on}"
    is_smoke = name in SMOKE_NET and getattr(net, name) == SMOKE_NET[name]
    if key in _UNREAD_BY.get(net.kind, ()) and not is_smoke:
        return f"with net.kind = {net.kind!r}"
    is_built = experiment.env.factory or config.runtime.code.build_env
    if key == "env.replaces_deck" and experiment.env.replaces_deck and not is_built:
        return "unless a function builds the env"
    if key == "net.args" and net.kind in _UNREAD_BY:
        return f"with net.kind = {net.kind!r}"
    if key == "warm_start.kl_weight" and not experiment.warm_start.bot:
        return "without warm_start.bot"
    if (
        key == "warm_start.imitation"
        and experiment.warm_start.bot
        and experiment.warm_start.imitation
    ):
        return "beside warm_start.bot"
    if key == "rollout.max_wait" and experiment.max_wait != experiment.rollout.max_wait:
        return "with a frame stack, or with forced decisions as rows"
    if key == "rollout.ray_address" and config.runtime.rollout.executor != "ray":
        return f"without {advice.setting('rollout.executor', 'ray')}"
    return None


def conflicts(config: Config) -> Iterator[str]:
    """What is wrong although each value has the right type."""
    experiment, name = config.experiment, config.runtime.run_name
    ladder, env = experiment.ladder, experiment.env
    if not 0 < len(name) <= 60 or set(name) & set(_NOT_IN_NAMES) or min(name) < " ":
        yield f"run_name cannot be {name[:99]!r}: it takes up to 60 letters, and no {_NOT_IN_NAMES}"
    if ladder.mix.mirror + ladder.mix.pool + ladder.mix.scripted == 0:
        yield "ladder.mix needs a weight above 0"
    if ladder.mix.scripted and not ladder.scripted_opponents:
        yield "ladder.scripted_opponents is empty: name a script, or set ladder.mix.scripted = 0"
    if ladder.gate.elo_high <= ladder.gate.elo_low:
        yield "ladder.gate.elo_high must be above ladder.gate.elo_low"
    if len(ladder.seed_bots) >= ladder.pool_size:
        yield f"ladder.pool_size = {ladder.pool_size} has no room for all of ladder.seed_bots"
    for key in ("scripted_opponents", "anchors", "probe_opponents"):
        for name in getattr(ladder, key):
            if name not in SCRIPTS and ":" not in name and not name.startswith("<"):
                yield f"ladder.{key} has no script {name!r}{nearest(name, SCRIPTS)}"
    if experiment.net.kind not in ("lanes", "residual") and ":" not in experiment.net.kind:
        yield f'net.kind is "lanes", "residual" or module:Class, not {experiment.net.kind!r}'
    if experiment.net.trunk_channels**2 * experiment.net.trunk_blocks > 10**7:
        yield "net.trunk_channels and net.trunk_blocks give more than the limit of 180M weights"
    dealing = {k: v for k, v in structs.asdict(env).items() if f"env.{k}" in decks.DEALING_KEYS}
    if env.factory not in ("", UNNAMED) and env != EnvConfig(factory=env.factory, **dealing):
        yield "env.factory builds the whole env, so only the decks can be set with it"
    yield from _deck_conflicts(env)
    if max(_extremes(experiment.ppo.gamma)) > 1:
        yield "ppo.gamma cannot be above 1"
    for section in ("ppo", "warm_start"):
        for name, value in structs.asdict(getattr(experiment, section)).items():
            if isinstance(value, Piecewise) and any(
                a[0] >= b[0] for a, b in pairwise(value.points)
            ):
                yield f"{section}.{name} needs its points in rising order of {value.counter}"


def _deck_conflicts(env: EnvConfig) -> Iterator[str]:
    own, words = decks.by_seat(env), (*decks.FIELDS, decks.RANDOM.name)
    if env.deck not in words and [len(deck) for deck in own] != [8, 8]:
        yield 'env.deck takes 8 card names, two lists of 8, a deck\'s name, "field" or "random"'
    elif env.opponent_decks != "same" and own[:1] != own[1:]:
        yield "env.deck has a deck for each seat, so env.opponent_decks cannot have one too"
    if isinstance(env.opponent_decks, str) and env.opponent_decks not in ("same", *words):
        yield f"env.opponent_decks cannot be {env.opponent_decks[:60]!r}"
    names = Counter(deck.name for deck in decks.opponents(env) if deck.name)
    yield from (f"env.opponent_decks has {name!r} twice" for name, n in names.items() if n > 1)
    for deck in decks.opponents(env):
        if len(deck.cards) != 8 and (deck.cards or deck.name != decks.RANDOM.name):
            yield f"env.opponent_decks has a deck of {len(deck.cards)} cards, not 8: {deck}"


def _extremes(schedule: Schedule) -> list[float]:
    if isinstance(schedule, float | int):
        return [schedule]
    if isinstance(schedule, Piecewise):
        return [value for _, value in schedule.points]
    return [schedule.value] if isinstance(schedule, Constant) else [schedule.start, schedule.end]
