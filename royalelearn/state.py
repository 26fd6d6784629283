"""The state tree: everything that affects a later iteration, and nothing else."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from royalelearn.batch import Actor, Plan, Valuation
from royalelearn.config.experiment import Count, Deck, EnvConfig, Experiment, GateConfig
from royalelearn.layout import Layout
from royalelearn.tree import Array, FrozenMap, Node

Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]

OBJECTIVE = 1
"""Goes up whenever the same config would come to optimise something else."""


class Counters(Node, frozen=True, kw_only=True):
    """How far the run has come. These are also the positions of its random streams."""

    iteration: Count = 0
    env_steps: Count = 0
    timesteps: Count = 0
    battles: Count = 0
    """The matchmaker's cursor: the ordinal of the next battle."""
    evaluation_battles: Count = 0
    rating_battles: Count = 0
    """Those of the evaluation battles that were played for the ratings alone."""


class Adam(Node, frozen=True, kw_only=True):
    """For each weight: how often it has been stepped, and the two moments of its gradient."""

    steps: FrozenMap[Count]
    mean: FrozenMap[Array]
    square: FrozenMap[Array]


class LearnerState(Node, frozen=True, kw_only=True):
    """All that the update changes."""

    weights: FrozenMap[Array]
    """float32. Names that start with "critic" are not part of the actor."""
    adam: Adam
    teacher: Actor | None = None
    """The bot of a warm start, which the KL term pulls towards."""
    extra: FrozenMap[Array] = FrozenMap()
    """Free for the state of a user's own loss or update."""


class Backoff(Node, frozen=True, kw_only=True):
    """The share of the scheduled learning rate in use, and for how long KL has been too high."""

    scale: float = 1.0
    streak: int = 0


class Scaler(Node, frozen=True, kw_only=True):
    """Running moments of the discounted return."""

    count: int = 0
    mean: float = 0.0
    variance: float = 1.0


class Snapshot(Node, frozen=True, kw_only=True):
    """A frozen actor."""

    name: str
    env_steps: int
    digest: Digest
    """Of the actor. It names the snapshot's folder."""
    actor: Actor
    env: EnvConfig | None = None
    """Of a seed bot that observes or acts otherwise than the run does."""
    deck: Deck | None = None
    """Of a seed bot that knows one deck, and keeps it."""


class Pair(Node, frozen=True, kw_only=True):
    """One seed played from both seats."""

    opponent: str
    seed: int
    scores: tuple[float, float]
    """The candidate's, as blue and as red."""


class GateRules(Node, frozen=True, kw_only=True):
    """What a candidate has to do, fixed when its gate opens."""

    config: GateConfig
    champion: str | None
    """None when the candidate is the champion itself, which is only rated."""
    anchors: FrozenMap[float]
    """The champion's score against each anchor."""
    rivals: FrozenMap[float]
    """The champion's score against the other snapshots that the candidate meets."""
    sure_of_a_place: bool


class Gate(Node, frozen=True, kw_only=True):
    """A candidate's test, as far as it has come."""

    candidate: Snapshot
    terms: GateRules
    pairs: tuple[Pair, ...] = ()


class GateResult(Node, frozen=True, kw_only=True):
    """How a gate ended, with all that is needed to play it again."""

    iteration: int
    candidate: str
    digest: Digest
    verdict: Literal["promoted", "admitted", "rejected"]
    reason: str
    log_likelihood_ratio: float | None
    score: tuple[float, float, float] | None
    """Against the champion, with its 95% interval."""
    terms: GateRules
    pairs: tuple[Pair, ...]


class Results(Node, frozen=True, kw_only=True):
    """The totals of every evaluation pair. A player stays here when it leaves the pool."""

    players: tuple[str, ...] = ()
    pairings: Array = np.zeros((0, 2), np.int32)
    """int32 [pairings, 2]: places in `players`, the lower first."""
    counts: Array = np.zeros((0, 5), np.int32)
    """int32 [pairings, 5]: pairs in which the first scored 0, 0.5, 1, 1.5 and 2."""
    excess: Array = np.zeros(0)
    """float64 [pairings], or empty: what stopping on a lead added to the first's total."""


class Ratings(Node, frozen=True, kw_only=True):
    """What a rater makes of `Results`."""

    players: tuple[str, ...] = ()
    elo: Array = np.zeros(0)
    """float64 [players]: above the pinned player."""
    error: Array = np.zeros(0)
    """float64 [players]: its standard error."""
    error_to_champion: Array = np.zeros(0)
    """float64 [players]: the standard error of the gap to the champion."""
    non_transitivity: float | None = None
    """Root mean square of the scores' departure from the fit, beyond chance."""


class Ladder(Node, frozen=True, kw_only=True):
    """The frozen opponents, the running gate, and the ratings."""

    pool: tuple[Snapshot, ...]
    champion: str
    gate: Gate | None = None
    unrated: tuple[str, ...] = ()
    """Members of the pool that wait for a gate to rate them."""
    frozen: int = 1
    """How many candidates there have been."""
    frozen_at: int = 0
    admitted_at: int = 0
    """Env steps at the latest candidate, and at the latest admission."""
    promotions: int = 0
    decision: GateResult | None = None
    results: Results = Results()
    ratings: Ratings = Ratings()
    recent: tuple[tuple[str, float], ...] = ()
    """The live policy's latest opponents, with its scores."""
    scripts: FrozenMap[str] = FrozenMap()
    """The version of each script that the results are of."""

    @property
    def snapshots(self) -> tuple[Snapshot, ...]:
        """The pool, and the candidate of the running gate."""
        return (*self.pool, self.gate.candidate) if self.gate else self.pool

    @property
    def guests(self) -> FrozenMap[EnvConfig]:
        """The env of each snapshot that observes or acts otherwise than the run does."""
        return FrozenMap({each.name: each.env for each in self.snapshots if each.env})


class Matchups(Node, frozen=True, kw_only=True):
    """How the user's deck has been doing against other decks."""

    recent: tuple[tuple[str, float], ...] = ()
    """The latest opposing decks, with the scores against them."""
    edge: float = 0.5
    """Its running score where the live policy plays both sides, which is the deck's own doing."""


class Odds(Node, frozen=True, kw_only=True):
    """The fit that turns the critic's value into a chance of winning."""

    weights: Array
    """float64 [features]"""
    precision: Array
    """float64 [features, features]: how sure it is of them."""


class Report(Node, frozen=True, kw_only=True):
    """What the last iteration measured. What it did not measure is absent."""

    metrics: FrozenMap[float] = FrozenMap()
    alarms: tuple[str, ...] = ()
    """The alarms that this iteration tripped."""


class State(Node, frozen=True, kw_only=True):
    """The root of the tree. A checkpoint is this, serialised."""

    config: Experiment
    layout: Layout
    counters: Counters
    learner: LearnerState
    backoff: Backoff
    scaler: Scaler
    ladder: Ladder
    streaks: FrozenMap[int]
    """For each alarm, the iterations running in which its condition held."""
    report: Report
    matchups: Matchups = Matchups()
    odds: Odds | None = None
    upcoming: Plan | None = None
    """With `rollout.overlap`, the next plan, made before the latest update."""
    upcoming_basis: str = ""
    """A digest of what that plan relies on. If any of it is edited, a new plan is made."""
    average: FrozenMap[Array] = FrozenMap()
    """Of the learner's recent weights. If it is not empty, it is the bot."""
    objective: int = OBJECTIVE


class SavedBot(Node, frozen=True, kw_only=True):
    """An actor with the env it plays in: what a snapshot's or an exported bot's folder holds."""

    name: str
    env: EnvConfig
    layout: Layout
    actor: Actor
    source: str = ""
    """A digest of the settings and env of the run that it came from, if that is known."""
    env_steps: int = 0
    """How far that run had come."""
    odds: Array | None = None
    """`Odds.weights`. A bot that has them keeps its critic too, for reviewing battles."""
    valuation: Valuation | None = None
    """Of a bot that is able to look ahead."""
