"""The ladder's own step: hear results, close a gate that has ended, open one that is due."""

from collections.abc import Mapping, Sequence
from itertools import batched, count

from msgspec.structs import replace

from royalelearn import names
from royalelearn.batch import LIVE, SCRIPTED, Actor, Episode
from royalelearn.config.experiment import Experiment, LadderConfig
from royalelearn.kernels import gate, pool, rating, sprt
from royalelearn.state import (
    Counters,
    Gate,
    GateResult,
    GateRules,
    Ladder,
    Pair,
    Ratings,
    Results,
    Snapshot,
)
from royalelearn.tree import FrozenMap

__all__ = ["init", "pairs", "pinned", "rate_afresh", "step", "with_scripts"]

FIRST = "snap:v0"


def init(actor: Actor, seeds: Sequence[Snapshot], config: LadderConfig) -> Ladder:
    """The untrained actor is the first champion. It and the seeds wait to be rated."""
    members = (pool.freeze(actor, FIRST, 0), *seeds)
    ladder = Ladder(pool=members, champion=FIRST, unrated=tuple(member.name for member in members))
    return _open(ladder, actor, Counters(), config)


def step(
    ladder: Ladder,
    episodes: Sequence[Episode],
    actor: Actor,
    counters: Counters,
    config: Experiment,
) -> Ladder:
    """`actor` and `counters` are those after the iteration that played `episodes`."""
    met = [
        (episode.battle.players[1 - seat], episode.sides[seat].score)
        for episode in episodes
        for seat, player in enumerate(episode.battle.players)
        if player == LIVE and episode.battle.players[1 - seat] != LIVE
    ]
    ladder = replace(ladder, recent=(*ladder.recent, *met)[-config.ladder.live_games :])
    if rated := [episode for episode in episodes if episode.battle.purpose == "rating"]:
        results = rating.record(ladder.results, rated[0].battle.players[0], pairs(rated))
        ladder = _refitted(ladder, results, config)
    if ladder.gate:
        candidate = ladder.gate.candidate.name
        games = batched((e for e in episodes if e.battle.purpose == "gate"), 2)
        played = pairs([e for two in games if two[0].battle.players[0] == candidate for e in two])
        running = replace(ladder.gate, pairs=ladder.gate.pairs + played)
        ladder = replace(ladder, gate=running)
        if decision := gate.result(running, counters.iteration):
            ladder = _close(ladder, running.candidate, decision, counters, config)
    return ladder if ladder.gate else _open(ladder, actor, counters, config.ladder)


def rate_afresh(ladder: Ladder) -> Ladder:
    """For when the env has changed: the pool stays, and no earlier game counts any more."""
    waiting = sorted((member.name for member in ladder.pool), key=lambda n: n != ladder.champion)
    return replace(
        ladder, gate=None, unrated=tuple(waiting), results=Results(), ratings=Ratings(), recent=()
    )


def with_scripts(ladder: Ladder, versions: Mapping[str, str]) -> Ladder:
    """A script whose version has changed is a new player. Its games so far keep the old version."""
    old = {
        SCRIPTED + name: f"{SCRIPTED}{name} ({version})"
        for name, version in ladder.scripts.items()
        if versions.get(name, version) != version
    }
    taken = set(ladder.results.players)
    old = {
        name: next(f"{was}{'+' * n}" for n in count() if f"{was}{'+' * n}" not in taken)
        for name, was in old.items()
    }
    players = tuple(old.get(name, name) for name in ladder.results.players)
    if running := ladder.gate:
        anchors = {name: 0.0 if name in old else s for name, s in running.terms.anchors.items()}
        running = replace(
            running,
            terms=replace(running.terms, anchors=FrozenMap(anchors)),
            pairs=tuple(pair for pair in running.pairs if pair.opponent not in old),
        )
    return replace(
        ladder,
        gate=running,
        results=replace(ladder.results, players=players),
        ratings=replace(
            ladder.ratings, players=tuple(old.get(n, n) for n in ladder.ratings.players)
        ),
        recent=tuple((old.get(name, name), score) for name, score in ladder.recent),
        scripts=FrozenMap({**ladder.scripts, **versions}),
    )


def pairs(episodes: Sequence[Episode]) -> tuple[Pair, ...]:
    """Evaluation games, two by two. The player under test is blue in the first of each two."""
    return tuple(
        Pair(
            opponent=as_blue.battle.players[1],
            seed=as_blue.battle.seed,
            scores=(as_blue.sides[0].score, as_red.sides[1].score),
        )
        for as_blue, as_red in batched(episodes, 2)
    )


def pinned(config: LadderConfig) -> str:
    """The player at 0 Elo."""
    return SCRIPTED + config.anchors[0] if config.anchors and config.gate.anchor_pairs else FIRST


def _open(ladder: Ladder, actor: Actor, counters: Counters, config: LadderConfig) -> Ladder:
    """A candidate that fell due during a gate is frozen only now, so it is as new as can be."""
    every, floor, now = (
        config.candidate_every_env_steps,
        config.floor_admit_every_env_steps,
        counters.env_steps,
    )
    if not every:
        return ladder
    if ladder.unrated:
        candidate = next(member for member in ladder.pool if member.name == ladder.unrated[0])
        ladder, sure = replace(ladder, unrated=ladder.unrated[1:]), True
    elif now // every > ladder.frozen_at // every:
        candidate = pool.freeze(actor, f"snap:v{ladder.frozen}", now)
        ladder = replace(ladder, frozen=ladder.frozen + 1, frozen_at=now)
        sure = 0 < floor <= now - ladder.admitted_at
    else:
        return ladder

    def champion_scores(opponents: Sequence[str]) -> FrozenMap[float]:
        """Where nothing is known of the champion, any score will do."""
        scores = {
            n: rating.score(ladder.results, ladder.ratings, ladder.champion, n) for n in opponents
        }
        return FrozenMap({name: score or 0.0 for name, score in scores.items()})

    others = [
        m.name
        for m in ladder.pool
        if m.name not in (ladder.champion, candidate.name, *ladder.unrated)
    ]
    terms = GateRules(
        config=config.gate,
        champion=None if candidate.name == ladder.champion else ladder.champion,
        anchors=champion_scores([SCRIPTED + name for name in config.anchors]),
        rivals=champion_scores(others[::-1][: config.gate.pool_pairs // 2 + 1]),
        sure_of_a_place=sure,
    )
    return replace(ladder, gate=Gate(candidate=candidate, terms=terms))


def _close(
    ladder: Ladder,
    candidate: Snapshot,
    decision: GateResult,
    counters: Counters,
    config: Experiment,
) -> Ladder:
    if decision.verdict == "promoted":
        ladder = replace(ladder, champion=candidate.name, promotions=ladder.promotions + 1)
    if decision.verdict != "rejected" and all(m.name != candidate.name for m in ladder.pool):
        ladder = replace(ladder, pool=(*ladder.pool, candidate), admitted_at=counters.env_steps)
    champion, ratio = decision.terms.champion, decision.log_likelihood_ratio
    excess = {champion: sprt.excess(ratio, decision.terms.config)} if champion and ratio else {}
    results = rating.record(ladder.results, candidate.name, decision.pairs, excess)
    ladder = _refitted(ladder, results, config)
    elo = dict(zip(ladder.ratings.players, ladder.ratings.elo.tolist(), strict=True))
    keep = {ladder.champion, candidate.name, *ladder.unrated}
    members = pool.evict(ladder.pool, config.ladder.pool_size, elo, keep)
    return replace(ladder, pool=members, gate=None, decision=decision)


def _refitted(ladder: Ladder, results: Results, config: Experiment) -> Ladder:
    fit = names.part(config.parts.rater, rating.fit)
    # Until a changed script has played, its last version keeps the scale where it was.
    pin = pinned(config.ladder)
    versions = [name for name in results.players if name == pin or name.startswith(f"{pin} (")]
    ratings = fit(
        results, versions[-1] if versions else pin, ladder.champion, config.ladder.prior_elo
    )
    return replace(ladder, results=results, ratings=ratings)
