"""Reading the tactician's `Board`: from the engine's state, or from an observation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from royalegym import ClashParallelEnv
from royalegym.protocol import (
    STATUS_HERO,
    STATUS_UNDERGROUND,
    BattleState,
    EntityState,
    Placement,
    ability_row,
    status_of,
    to_own,
)

from royalelearn.layout import SPELL_KIND, UNIT_COLUMNS, UNIT_GRID, Obs
from royalelearn.rollout.env.facts import Facts, facts, unit_facts
from royalelearn.rollout.env.prices import USUAL_RATE, Prices, unit_types
from royalelearn.rollout.opponents.tactics import Board, Button, Tower, Unit

__all__ = ["ObservationReader", "StateReader"]

_STRANGER = Facts(troop=True, count=1, damage_rate=150, speed=1, reach=2, hits_air=True)
"""What a unit is taken for when the observation does not tell its card."""


class StateReader:
    """Reads what one seat could see of an env's battle."""

    def __init__(self, env: ClashParallelEnv) -> None:
        self.cards, self.arena = env.engine.cards(), env.engine.arena()
        self.prices, self.unit_types = Prices(env.engine), unit_types(env.engine)

    def read(self, state: BattleState, seat: int) -> Board:
        """With every card of the hand and every button, whether or not they can be used."""
        player, tile = state.players[seat], self.arena.subtile
        own: list[Unit] = []
        enemy: list[Unit] = []
        towers = []
        sturdiest: dict[int, Unit] = {}  # of each card's own units
        for e in state.entities:
            x, y = to_own(self.arena, seat, e.x, e.y)
            if e.card_id < 0:
                if e.team != seat:
                    towers.append(Tower(x / tile, y / tile, e.hp))
            elif e.hp > 0 and not (status_of(e) or 0) & STATUS_UNDERGROUND:
                unit = self._unit(e, x / tile, y / tile)
                (own if e.team == seat else enemy).append(unit)
                if e.team == seat and unit.hp >= sturdiest.get(e.card_id, unit).hp:
                    sturdiest[e.card_id] = unit
        owners = enumerate(ability_row(row).card_id for row in player.abilities)
        is_mirror = [self.cards[card].placement == Placement.MIRROR for card in player.hand]
        hand = np.where(is_mirror, player.mirror_target, player.hand).tolist()
        return Board(
            own=own,
            enemy=enemy,
            towers=towers,
            hand={slot: facts(self.cards[card]) for slot, card in enumerate(hand)},
            buttons=[Button(at, sturdiest[card]) for at, card in owners if card in sturdiest],
            elixir=player.elixir_milli / 1000,
            casting=any(facts(self.cards[s.card_id]).blast for s in state.spells if s.team == seat),
        )

    def _unit(self, e: EntityState, x: float, y: float) -> Unit:
        is_typed = e.unit_type >= 0
        known = (
            unit_facts(self.unit_types[e.unit_type]) if is_typed else facts(self.cards[e.card_id])
        )
        moving = e.attack_phase <= 0 and not e.deploy_ticks
        return Unit(x, y, e.hp + e.shield, self.prices.worth(e), known, moving)


class ObservationReader:
    """Reads observations like those of `env`: the default kind, or `SpatialObsBuilder`'s."""

    def __init__(self, env: ClashParallelEnv) -> None:
        self.opening = env.reset(seed=0)[0]["blue"]
        self.cards, self.fields = env.engine.cards(), env.obs_builder.vector_offsets()
        self.planes = env.obs_builder.channel_names()
        self.towers = sorted(
            StateReader(env).read(env.battle_state, 0).towers, key=lambda t: (-t.y, t.x)
        )
        """The enemy's king, left and right tower, at full health."""

    def read(self, obs: Obs) -> Board:
        """With every card of the hand, and a button for each champion and hero on the board."""
        field = {name: obs["vector"][at] for name, at in self.fields.items()}
        if "units" in obs:
            hand = obs["hand"][:-1] - 1
            rows = [
                dict(zip(UNIT_COLUMNS, row, strict=True)) for row in obs["units"].tolist() if row[0]
            ]
            own, enemy = ([r for r in rows if r["enemy"] == side] for side in (0, 1))
            casting = any(r["kind"] == SPELL_KIND and self._facts(r).blast for r in own)
            units = [
                [self._unit(r) for r in side if r["kind"] != SPELL_KIND] for side in (own, enemy)
            ]
            able = [
                r for r in own if self.cards[r["card"] - 1].champion or r["status"] & STATUS_HERO
            ]
        else:
            planes = dict(zip(self.planes, obs["spatial"], strict=True))
            hand = field["own_hand_cards"].reshape(-1, len(self.cards) + 1)[:, :-1].argmax(1)
            casting, able = bool(planes["own_spells"].any()), []
            units = [list(self._strangers(planes, side)) for side in ("own", "enemy")]
        shares = zip(self.towers, field["enemy_tower_hp"], strict=True)
        return Board(
            own=units[0],
            enemy=units[1],
            towers=[tower._replace(hp=round(tower.hp * share)) for tower, share in shares if share],
            hand={slot: facts(self.cards[card]) for slot, card in enumerate(hand)},
            buttons=[Button(at, self._unit(row)) for row in able for at in range(3)],
            elixir=10 * float(field["own_elixir"][0]),
            casting=casting,
        )

    def _facts(self, row: dict[str, int]) -> Facts:
        return facts(self.cards[row["card"] - 1])

    def _unit(self, row: dict[str, int]) -> Unit:
        card = self._facts(row)._replace(flying=bool(row["flying"]))
        rate = card.elixir / (card.count * card.hitpoints) if card.hitpoints else USUAL_RATE
        moving = not (row["attacking"] or row["deploying"])
        return Unit(
            row["x"] / UNIT_GRID, row["y"] / UNIT_GRID, row["hp"], rate * row["hp"], card, moving
        )

    def _strangers(self, planes: dict[str, Any], side: str) -> Iterator[Unit]:
        air, buildings = planes[f"{side}_air_troops"], planes[f"{side}_buildings"]
        counts = planes[f"{side}_ground_troops"] + air + buildings
        for y, x in np.argwhere(counts):
            hp = int(1000 * planes[f"{side}_hp"][y, x] / counts[y, x]) + 1
            known = _STRANGER._replace(flying=bool(air[y, x]), building=bool(buildings[y, x]))
            unit = Unit(x + 0.5, y + 0.5, hp, 1 + USUAL_RATE * hp, known, not known.building)
            yield from [unit] * int(counts[y, x])
