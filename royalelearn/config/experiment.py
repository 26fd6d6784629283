"""`Experiment`: every setting that changes a run's bytes. It lives in the state tree."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta

from royalelearn.tree import FrozenMap, Node, flatten

# The upper bounds are far above real use. They make a typo or a hostile file fail at once.
Count = Annotated[int, Meta(ge=0, le=2**53)]
Size = Annotated[int, Meta(ge=1, le=1_000_000)]
Width = Annotated[int, Meta(ge=1, le=4096)]
Few = Annotated[int, Meta(ge=0, le=1000)]
FrameStack = Annotated[int, Meta(ge=1, le=64)]
Share = Annotated[float, Meta(ge=0, le=1)]
ErrorRate = Annotated[float, Meta(gt=0, lt=0.5)]
Amount = Annotated[float, Meta(ge=0, le=1e9)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Auto = Literal["auto"]
MaxWait = Literal[1, 2, 4, 8, 16]

SCRIPTS = ("noop", "random", "first-affordable", "defend", "push", "patient", "tactician")
STARTER_DECK = ("Knight", "Archer", "Giant", "Minions", "Fireball", "Zap", "Cannon", "Musketeer")

UNNAMED = "<given in Python>"
"""Stands in `env.factory` for a function that travels in the runtime instead.

The other `env` keys then describe what it built, as far as they can.
"""


class Curve(Node, frozen=True, kw_only=True, tag_field="kind"):
    """A value that follows one of the counters."""

    counter: Literal["env_steps", "timesteps", "iteration"] = "env_steps"


class Constant(Curve, frozen=True, kw_only=True, tag="constant"):
    """One value throughout."""

    value: Amount


class Linear(Curve, frozen=True, kw_only=True, tag="linear"):
    """From `start` to `end` in even steps, over this much of the counter."""

    start: Amount
    end: Amount
    over: Annotated[int, Meta(ge=1, le=2**53)]


class Geometric(Curve, frozen=True, kw_only=True, tag="geometric"):
    """From `start` to `end` by even factors, over this much of the counter."""

    start: Positive
    end: Positive
    over: Annotated[int, Meta(ge=1, le=2**53)]


class Piecewise(Curve, frozen=True, kw_only=True, tag="piecewise"):
    """Straight lines through points of (counter, value)."""

    points: Annotated[tuple[tuple[Count, Amount], ...], Meta(min_length=1)]


Schedule = Amount | Constant | Linear | Geometric | Piecewise


class Component(Node, frozen=True, kw_only=True):
    """A royalegym class by its bare name, or a user's as `module:Class`, and its arguments."""

    name: str
    args: FrozenMap[Any] = FrozenMap()

    @staticmethod
    def within(value: Any) -> "Component | None":
        """A table with a `name` among the arguments is a component too, like a reward's term."""
        if isinstance(value, Mapping) and set(value) <= {"name", "args"}:
            name, args = value.get("name"), value.get("args", {})
            if isinstance(name, str) and isinstance(args, Mapping):
                return Component(name=name, args=FrozenMap(args))
        return None


class BotFile(Node, frozen=True, kw_only=True):
    """A saved bot. An empty digest is filled in when the run is created."""

    path: str
    digest: str = ""


class Deck(Node, frozen=True, kw_only=True):
    """Eight cards, each with its form, as in "Evo Firecracker". Without cards it is random."""

    name: Annotated[str, Meta(max_length=60)] = ""
    cards: tuple[str, ...] = ()
    weight: Positive = 1.0


class RewardConfig(Node, frozen=True, kw_only=True):
    """The weights of the default reward's terms."""

    win: Amount = 1.0
    """Paid for a win, and charged for a loss."""
    damage: Amount = 1.0
    """Paid for each tower's worth of health taken, and charged for each lost."""
    crowns: Amount = 0.1
    """Potential of a lead of one crown."""
    towers: Amount = 0.1
    """Potential of a lead of one tower's worth of health."""
    elixir: Amount = 0.08
    """Potential of a lead of one elixir, in the bar or on the board."""


class EnvConfig(Node, frozen=True, kw_only=True):
    """The battle: decks, timing, and the components of its env."""

    deck: str | tuple[str | tuple[str, ...], ...] = STARTER_DECK
    """Eight cards, a deck's name or link, "field", "modern", "random", or a deck for each seat."""
    opponent_decks: str | Annotated[tuple[Deck, ...], Meta(min_length=1, max_length=1000)] = "same"
    """The other side's decks: "same", "field", "modern", "random", or a list or file of decks."""
    evolved: tuple[str, ...] = ()
    """Cards of the deck that play in their evolved form."""
    heroes: tuple[str, ...] = ()
    """Cards of the deck that play in their hero form."""
    client: str = ""
    """The game client whose rules apply, such as "15.535.29", if not the engine's newest."""
    decision_ms: Annotated[int, Meta(ge=50, le=60_000)] = 500
    """Game time between decisions."""
    command_delay_ticks: Few = 0
    """Ticks between a tap and its effect."""
    factory: str = ""
    """`module:function` that returns a `ClashParallelEnv`, in place of all keys but the decks."""
    replaces_deck: bool = False
    """Whether `env.deck` replaces what such a function deals. Giving both sets this."""
    reward: RewardConfig = RewardConfig()
    obs_builder: Component | None = None
    """Replaces the default observation."""
    action_parser: Component | None = None
    """Replaces tile actions, which have ability buttons if a champion or hero can be dealt."""
    reward_fn: Component | None = None
    """Replaces `env.reward`."""
    termination_cond: Component | None = None
    """Replaces the real end of the game."""
    truncation_cond: Component | None = None
    """Cuts battles short."""
    state_mutator: Component | None = None
    """Replaces `env.deck`."""

    @property
    def code_names(self) -> list[str]:
        """The name of every class and function that building this env may use."""
        found = [str(leaf) for path, leaf in flatten(self).items() if path.endswith(".name")]
        return [self.factory, *found]

    @property
    def unnamed_parts(self) -> list[str]:
        """The user's own classes in an env that came from a Python function."""
        return [name[1:-1] for name in self.code_names[1:] if name.startswith("<")]


class ObsConfig(Node, frozen=True, kw_only=True):
    """What the network is shown."""

    frame_stack: FrameStack = 1
    """How many of a seat's latest rows the network sees."""


class NetConfig(Node, frozen=True, kw_only=True):
    """The network."""

    kind: str = "lanes"
    """"lanes", "residual", or a torch module of yours, as `module:Class` or the class itself."""
    args: FrozenMap[Any] = FrozenMap()
    """Keyword arguments for your module."""
    token_width: Width = 80
    """lanes: features of each unit and card."""
    hidden: Width = 192
    """lanes: width of the trunk."""
    move_blocks: Annotated[int, Meta(ge=0, le=16)] = 1
    """lanes: further layers that weigh each card in each lane against the board."""
    trunk_channels: Width = 64
    """residual: channels of the trunk."""
    trunk_blocks: Annotated[int, Meta(ge=0, le=100)] = 4
    """residual: number of blocks."""
    separate_trunks: bool = False
    """residual: give the critic a trunk of its own."""
    critic_hidden: Width = 64
    """Width of the value head."""


class RolloutConfig(Node, frozen=True, kw_only=True):
    """How an iteration's battles are played."""

    battles: Size | Auto = "auto"
    """Battles an iteration, with evaluation's. "auto" is a table a core: for lanes, 2 to 16."""
    growth: Annotated[int, Meta(ge=1, le=1000)] | Auto = "auto"
    """How many times as large an iteration becomes as the run matures. "auto" fills the cores."""
    table_size: Width | Auto = "auto"
    """Battles that share each forward pass on a worker. "auto" is 12 on two cores, down to 4."""
    overlap: bool = True
    """Play the next batch while this one is learned from, with weights one iteration old."""
    max_wait: MaxWait = 4
    """The most decisions that a wait lasts. It is the shorter, the likelier a play was."""
    max_decisions: Size = 20_000
    """A battle is truncated here. A real one ends within 615 decisions of 500 ms."""
    reseed_iterations: tuple[Count, ...] = ()
    """Iterations that are dealt other battles: the way past one that always fails."""


class BackoffConfig(Node, frozen=True, kw_only=True):
    """How the learning rate is cut while the policy moves too far."""

    kl_limit: Positive = 0.05
    """KL above this counts against the learning rate."""
    patience: Size = 3
    """Iterations running above the limit before a cut."""
    factor: Share = 0.7
    """What a cut multiplies the rate by."""
    floor: Share = 0.05
    """The lowest share of the scheduled rate."""
    recovery: Annotated[float, Meta(ge=1, le=2)] = 1.01
    """What a cut rate grows by in each iteration with KL under half the limit."""


class PPOConfig(Node, frozen=True, kw_only=True):
    """The update."""

    learning_rate: Schedule = Piecewise(
        points=((300_000, 3e-3), (1_000_000, 2e-3), (8_000_000, 7e-4), (50_000_000, 3e-4))
    )
    """The optimiser's step size."""
    critic_learning_rate: Schedule | None = None
    """For the weights that only the critic uses, if it should differ."""
    gamma: Schedule = Linear(start=0.992, end=0.998, over=1_500_000)
    """Discount for each decision."""
    gae_lambda: Share = 0.7
    """GAE's lambda, for each row."""
    value_lambda: Share = 0.9
    """The least lambda of the critic's targets. They take `gae_lambda` where that is higher."""
    entropy_wait: Schedule = 0.003
    """Entropy bonus on waiting or playing."""
    entropy_card: Schedule = 0.02
    """Entropy bonus on the choice of card."""
    entropy_tile: Schedule = Piecewise(points=((2_600_000, 0.03), (3_000_000, 0.01)))
    """Entropy bonus on the choice of tile. It starts high, since imitation leaves few in use."""
    card_floor: Amount = 0.03
    """Pull towards trying every legal card. Unlike entropy, it holds as a card's chance nears 0."""
    epochs: Width = 1
    """Passes over each batch."""
    batch_size: Size | Auto = "auto"
    """Rows that a gradient step stands for, at most. "auto" is 16 a battle, and 512 at least."""
    sure_wait_share: Annotated[float, Meta(ge=0.01, le=1)] = 0.5
    """An epoch looks at this share of the waits that were all but sure, and weights them up."""
    minibatch_size: Size | Auto = "auto"
    """Rows in memory at once, which changes the gradient only by rounding. "auto" fits the GPU."""
    bfloat16: bool = True
    """residual: learn with the blocks in bfloat16, on a GPU that has it."""
    clip_range: Positive = 0.2
    """How far the probability ratio may move before it stops paying."""
    dual_clip: Annotated[float, Meta(gt=1, le=1e9)] = 3.0
    """The largest ratio that counts on a negative advantage."""
    value_weight: Amount = 2.0
    """Weight of the value loss."""
    forecast_weight: Amount = 1.0
    """lanes: weight, within the value loss, of forecasting each tower's damage."""
    muon: Amount = 0.2
    """lanes: the size of Muon's step on the matrices, in learning rates. 0 gives them Adam's."""
    max_grad_norm: Positive = 1.0
    """The gradient is scaled down to this norm."""
    adam_betas: tuple[Annotated[float, Meta(ge=0, lt=1)], Annotated[float, Meta(ge=0, lt=1)]] = (
        0.9,
        0.99,
    )
    """Decay of Adam's two moments."""
    adam_eps: Positive = 1e-8
    """Adam's epsilon."""
    scale_returns: bool = True
    """Divide rewards by the running deviation of returns."""
    reward_clip: Positive = 20.0
    """Scaled rewards are clipped to this size."""
    forced_rows: Literal["fold", "all", "critic_only", "critic_only_choice_mean"] = "fold"
    """What becomes of decisions where only waiting is legal."""
    threads: Annotated[int, Meta(ge=1, le=256)] | Auto = "auto"
    """Threads of the update. "auto" is one a core, or with overlap one for four, up to eight."""
    average_share: Share = 0.1
    """The bot averages the weights of about this last share of the run. 0 is the newest."""
    backoff: BackoffConfig = BackoffConfig()


class WarmStartConfig(Node, frozen=True, kw_only=True):
    """Starting from a saved bot, or else from the tactician's advice."""

    bot: BotFile | None = None
    """A saved bot whose actor the run starts from."""
    frozen_iterations: Count = 0
    """Iterations at the start in which only the critic learns."""
    kl_weight: Schedule = 0.0
    """Weight of a KL term that holds the policy near that bot."""
    imitation: Schedule = Linear(start=3.0, end=0.0, over=300_000)
    """Without such a bot: weight of imitating `tactician`, which shows what a card is for."""


class MixConfig(Node, frozen=True, kw_only=True):
    """Whom training battles are against."""

    mirror: Amount = 0.8
    """Weight of battles where the live policy has both seats."""
    pool: Amount = 0.1
    """Weight of battles against frozen snapshots."""
    scripted: Amount = 0.1
    """Weight of battles against scripts."""


class GateConfig(Node, frozen=True, kw_only=True):
    """The test that a candidate must pass to become champion."""

    elo_low: Annotated[float, Meta(ge=-1000, le=1000)] = 0.0
    """A candidate this far above the champion should fail."""
    elo_high: Annotated[float, Meta(ge=-1000, le=1000)] = 100.0
    """A candidate this far above the champion should pass."""
    false_pass: ErrorRate = 0.05
    """How often one at `elo_low` may pass."""
    false_fail: ErrorRate = 0.05
    """How often one at `elo_high` may fail."""
    max_pairs: Annotated[int, Meta(ge=1, le=10_000)] = 200
    """Pairs against the champion at which the likelier side wins."""
    anchor_pairs: Few = 4
    """Pairs against each anchor."""
    pool_pairs: Few = 6
    """Pairs against the rest of the pool, in all."""


class LadderConfig(Node, frozen=True, kw_only=True):
    """Opponents, the pool of snapshots, and ratings."""

    candidate_every_env_steps: Count = 200_000
    """How often the actor is frozen as a candidate. 0 turns gates and ratings off."""
    floor_admit_every_env_steps: Count = 1_000_000
    """After this long without an admission the next candidate is admitted anyway. 0 is never."""
    pool_size: Annotated[int, Meta(ge=3, le=1000)] = 12
    """Snapshots in the working pool."""
    seed_bots: tuple[BotFile, ...] = ()
    """Saved bots that the pool starts with."""
    scripted_opponents: tuple[str, ...] = ("tactician",)
    """Training opponents, drawn evenly. A script's name, or `module:Class` of an opponent."""
    anchors: tuple[str, ...] = ("tactician", "patient")
    """Scripts that every admitted snapshot is measured against. The first is 0 Elo."""
    evaluation_share: Annotated[float, Meta(ge=0, le=0.5)] = 0.0625
    """The share of a run's battles that gates, rating games and probes may take."""
    pfsp_power: Annotated[float, Meta(ge=0, le=100)] = 2.0
    """Snapshots and opposing decks are drawn by the chance of losing to them, to this power."""
    pfsp_floor: Share = 0.2
    """The share of those draws that is spread evenly."""
    live_games: Size = 200
    """How many recent games give the live rating and the chances of losing."""
    prior_elo: Positive = 1000.0
    """Deviation of the normal prior on ratings."""
    probe_every_iterations: Count = 0
    """How often the live policy plays the probe opponents. 0 is never."""
    probe_games: Width = 8
    """Games against each, rounded up to pairs."""
    probe_opponents: tuple[str, ...] = ("patient", "tactician")
    """Scripts to probe."""
    mix: MixConfig = MixConfig()
    gate: GateConfig = GateConfig()


class AlarmConfig(Node, frozen=True, kw_only=True):
    """Alarms."""

    ignore: tuple[str, ...] = ()
    """Alarms that neither warn nor halt. `non_finite` cannot be ignored."""


class PartsConfig(Node, frozen=True, kw_only=True):
    """Your own kernels. Each is `module:function`, a function, or a `name` with its `args`."""

    loss: str | Component = ""
    """Replaces `kernels.loss.ppo_loss`."""
    advantage: str | Component = ""
    """Replaces `kernels.advantage.estimate`."""
    update: str | Component = ""
    """Replaces `kernels.ppo.step`."""
    matchmaker: str | Component = ""
    """Replaces `kernels.matchmaker.pairing`."""
    rater: str | Component = ""
    """Replaces `kernels.rating.fit`."""


class Experiment(Node, frozen=True, kw_only=True):
    """Every setting that changes a run's bytes."""

    master_seed: Count = 0
    """Every random stream comes from this."""
    env: EnvConfig = EnvConfig()
    obs: ObsConfig = ObsConfig()
    net: NetConfig = NetConfig()
    rollout: RolloutConfig = RolloutConfig()
    ppo: PPOConfig = PPOConfig()
    warm_start: WarmStartConfig = WarmStartConfig()
    ladder: LadderConfig = LadderConfig()
    alarms: AlarmConfig = AlarmConfig()
    parts: PartsConfig = PartsConfig()

    @property
    def stacks_forced(self) -> bool:
        """A frame stack is of rows, so it holds forced decisions where those are rows."""
        return self.ppo.forced_rows != "fold" and self.obs.frame_stack > 1

    @property
    def max_wait(self) -> MaxWait:
        """Waits are single where each decision is a row, or a bot must rebuild a stack of rows."""
        is_plain = self.ppo.forced_rows == "fold" and self.obs.frame_stack == 1
        return self.rollout.max_wait if is_plain else 1

    @property
    def named_files(self) -> list[BotFile]:
        return [*self.ladder.seed_bots, *filter(None, [self.warm_start.bot])]
