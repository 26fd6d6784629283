"""One battle in progress. It runs on by itself until a network has to choose."""

from collections import defaultdict, deque
from collections.abc import Mapping
from functools import partial
from math import ceil
from typing import Any

import numpy as np
from royalegym import Winner

from royalelearn.batch import Battle, Episode, Plan, Side, script_of
from royalelearn.config.experiment import SCRIPTS
from royalelearn.kernels.rng import stream
from royalelearn.layout import MASK, Obs
from royalelearn.nets.policy import push
from royalelearn.nets.waiting import next_look
from royalelearn.rollout.env import dealing
from royalelearn.rollout.env.blame import blame
from royalelearn.rollout.env.cards import game_name
from royalelearn.rollout.env.wrapper import SEATS, BattleEnv, leader
from royalelearn.rollout.opponents.scripts import Adviser, Script, seat_script
from royalelearn.tree import FrozenMap

__all__ = ["Game", "Seat"]


_SHORT_WAIT = 2


class Seat:
    """One side of a game, with its running record."""

    def __init__(
        self,
        plan: Plan,
        battle: Battle,
        index: int,
        battle_env: BattleEnv,
        objects: Mapping[str, Any],
    ) -> None:
        self.index, self.player, self.learns = index, battle.players[index], battle.learns(index)
        self.rng = stream(battle.seed, "actions", index)
        self.script: Script | None = None
        if name := script_of(self.player):
            self.script = seat_script(name, battle_env, index, self.rng, objects)
        actor = plan.actors.get(self.player)
        depth = actor.frame_stack if actor else 1
        self.layout = (actor and actor.layout) or plan.layout
        self.size = self.layout.actions.size
        self.sees_forced = plan.keeps_forced if self.learns else bool(actor and actor.stacks_forced)
        self.max_wait = actor.max_wait if actor and plan.long_waits else 1
        self.short_wait = min(_SHORT_WAIT, self.max_wait)
        """How long it waits after either seat's play, and while it has no choice."""
        if name in SCRIPTS and plan.long_waits and battle.purpose == "train":
            self.short_wait = _SHORT_WAIT  # a script that is being measured against never does
        self.next_look = 0
        """The decision at which it is next asked."""
        self.adviser: Adviser | None = None
        if self.learns and plan.is_advised:
            self.adviser = Adviser(battle_env, index, stream(battle.seed, "advice", index))
        self.advice: list[int] = []
        self.frames: deque[Obs] = deque(maxlen=depth)
        """The newest first."""
        self.action = self.choices = self.illegal = self.leaks = 0
        self.rewards: list[float] = []
        self.plays: list[tuple[int, int, int]] = []
        self.damage: dict[int, float] = defaultdict(float)
        self.rows: list[tuple[int, int, bool]] = []
        """For each row: its place among the table's, its decision, and whether it was a choice."""
        self.has_choice = False
        self.final_value = 0.0

    def see(self, obs: Obs) -> None:
        if len(obs[MASK]) != self.size:
            obs = {**obs, MASK: self.layout.actions.fitted(obs[MASK])}
        push(self.frames, obs)


class Game:
    """A battle, from its reset to its `Episode`."""

    def __init__(
        self, plan: Plan, battle: Battle, battle_env: BattleEnv, objects: Mapping[str, Any]
    ) -> None:
        self.battle, self.battle_env, self.max_decisions = battle, battle_env, plan.max_decisions
        battle_env.reset(battle.seed, plan.gamma, battle.decks)
        self.seats = [Seat(plan, battle, index, battle_env, objects) for index in (0, 1)]
        self.steps, self.terminated, self.truncated = 0, False, False
        self._waiting: list[Seat] = []
        self._can_leap = battle_env.can_leap
        places = {name: at for at, name in enumerate(plan.layout.cards)}
        self._cards, self._tile = (
            battle_env.env.engine.cards(),
            battle_env.env.engine.arena().subtile,
        )
        self._card_place = [places.get(card.name, -1) for card in self._cards] + [-1]

    @property
    def is_over(self) -> bool:
        return self.terminated or self.truncated

    def run_on(self) -> list[Seat]:
        """Play to the next decision that needs a network. Set the returned seats' actions."""
        if self._waiting:
            self._advance()
        waiting = self._waiting = []
        while not self.is_over:
            for seat in self.seats:
                seat.action = 0
                if seat.next_look <= self.steps and self._look(seat):
                    waiting.append(seat)
            if waiting:
                break
            self._advance()
        return waiting

    def _look(self, seat: Seat) -> bool:
        """Show a seat the battle, and say whether its network has to choose."""
        mask = self.battle_env.mask(seat.index)
        seat.has_choice = bool(np.count_nonzero(mask[1 : seat.size]))
        seat.next_look = next_look(self.steps, seat.short_wait)
        if seat.script:
            seat.action = seat.script(seat.has_choice)
        if seat.script or not (seat.has_choice or seat.sees_forced):
            return False
        seat.see(self.battle_env.for_network(seat.index))
        if seat.adviser:
            seat.advice.append(seat.adviser.advise())
        return True

    def choose(self, seat: Seat, action: int, wait: int) -> None:
        """Give a seat that `run_on` returned its action. If that is to wait, it lasts `wait`."""
        seat.action = action
        if not action:
            seat.next_look = next_look(self.steps, wait)
        elif seat.adviser:
            seat.adviser.player.note(action)

    def _advance(self) -> None:
        """Take both seats' actions, and go on until one of them looks again."""
        for seat in self.seats:
            # The engine would accept some masked actions, by moving them to a legal tile.
            if seat.action:
                mask = self.battle_env.mask(seat.index)
                if not (0 < seat.action < len(mask) and mask[seat.action]):
                    seat.action, seat.illegal = 0, seat.illegal + 1
        (blue, red), env = self.seats, self.battle_env.env
        if blue.action or red.action:
            for seat in self.seats:
                seat.next_look = min(seat.next_look, next_look(self.steps, seat.short_wait))
        before, span = env.battle_state, min(blue.next_look, red.next_look) - self.steps
        span = min(span, self.max_decisions - self.steps) if self._can_leap else 1
        take = partial(self.battle_env.leap, decisions=span) if span > 1 else self.battle_env.step
        rewards, self.terminated, truncated = take(blue.action, red.action)
        after = env.battle_state
        if self.terminated and span > 1:
            span = max(1, ceil((after.tick - before.tick) / env.decision_ticks))
        for seat in self.seats:
            seat.rewards += [rewards[SEATS[seat.index]]] + [0.0] * (span - 1)
            seat.choices += span * seat.has_choice
            if before.players[seat.index].elixir_milli >= env.full_elixir_milli and not seat.action:
                seat.leaks += span
            if (
                seat.learns
                and before.players[seat.index].tower_hp != after.players[seat.index].tower_hp
            ):
                for hitter, lost in blame(
                    before, after, seat.index, env.last_results, self._cards, self._tile
                ):
                    seat.damage[hitter] += lost
        if blue.action or red.action:
            results = {result.team: result for result in env.last_results}
            for seat in self.seats:
                if seat.action:
                    result = results.get(seat.index)
                    card = self._card_place[max(result.card_id, -1)] if result else -1
                    seat.plays.append((self.steps, seat.action, card))
                    seat.illegal += bool(result and result.status)
        self.steps += span
        self.truncated = not self.terminated and (truncated or self.steps >= self.max_decisions)

    def episode(self) -> Episode:
        env = self.battle_env.env
        state = env.battle_state
        stats = [env.episode_stats(state, seat.index) for seat in self.seats]
        winner = leader(state)
        blue_lead = (winner == Winner.BLUE) - (winner == Winner.RED)
        blue, red = (
            Side(
                score=(1 + lead) / 2,
                crowns=own["own_crowns"],
                tower_health=own["own_tower_hp_frac"],
                leak_steps=seat.leaks,
                choices=seat.choices,
                illegal=seat.illegal,
                reward=sum(seat.rewards),
                reward_terms=FrozenMap(env.reward_terms(seat.index)),
                plays=np.array(seat.plays, np.int32).reshape(-1, 3),
                deck=dealing.held(held.deck, held.forms, self._cards),
                damage=FrozenMap(
                    {game_name(self._cards[c].name): round(n) for c, n in seat.damage.items()}
                ),
            )
            for seat, own, held, lead in zip(
                self.seats, stats, state.players, (blue_lead, -blue_lead), strict=True
            )
        )
        return Episode(
            battle=self.battle,
            steps=self.steps,
            ticks=stats[0]["episode_ticks"],
            truncated=self.truncated,
            sides=(blue, red),
        )
