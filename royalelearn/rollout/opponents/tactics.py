"""The tactician's rules. Each is a function of the board, and yields the moves that it likes.

Positions are in tiles, from the own back wall and left edge. Worth is in elixir.
"""

from collections.abc import Iterator, Sequence
from math import hypot
from typing import NamedTuple

from royalelearn.rollout.env.facts import Facts

__all__ = ["LANES", "Board", "Button", "Play", "Press", "Tower", "Unit", "moves"]

LANES = 3.5, 14.5
_MIDDLE, _RIVER = 9.0, 16.0
_KING = _MIDDLE, 3.0
_BACK, _BRIDGE = 2.5, 14.5
"""The rows on which a push is started."""
_WALK = 1.2
"""Tiles that a unit of speed 1 covers in a second."""
_FAST = 1.4
_RANGED, _SIEGE = 3.0, 10.0
"""The reach beyond which a troop shoots, and a building shoots at a tower from the river."""
_NEAR = 3.0
"""How far beyond its reach a unit counts as being in a fight."""
_TANK = 1200
"""Hitpoints that are worth hiding behind."""
_TOWER_HELP = 1.0
"""The worth of attackers that a tower stops alone."""
_TOWER_RATE = 1 / 130
"""The worth of one point of damage to a tower."""
_RESERVE = 3
"""Elixir to keep for defence."""
_WOUND = 0.6
"""What damage that does not kill is worth, beside damage that does."""
_LONG_STUN = 2.0
"""Seconds for which a tower must stand still for that to be worth a spell."""
_BARGAIN, _LAST_RESORT, _CLEARANCE = 1.0, 0.8, 0.4
"""What a spell must destroy, over its cost: at any time, in defence, and when it is stale."""
_STALE = 10
"""Plays after which a card that is still in the hand is in the way, and is used as it can be."""


class Unit(NamedTuple):
    """A troop or a building."""

    x: float
    y: float
    hp: int
    worth: float
    facts: Facts
    moving: bool


class Tower(NamedTuple):
    """A standing crown tower of the enemy."""

    x: float
    y: float
    hp: int


class Button(NamedTuple):
    """An ability that can be used now."""

    number: int
    unit: Unit


class Board(NamedTuple):
    """What one seat sees and remembers."""

    own: list[Unit]
    enemy: list[Unit]
    towers: list[Tower]
    """The weakest first."""
    hand: dict[int, Facts]
    """The cards that can be played now, by slot."""
    buttons: list[Button]
    elixir: float
    casting: bool
    """Whether an own spell has yet to do its damage."""
    held: Sequence[int] = ()
    """For each slot, how many other cards have been played since it was filled."""


class Play(NamedTuple):
    """A card, and where it should go."""

    slot: int
    x: float
    y: float


class Press(NamedTuple):
    """Of an ability's button."""

    number: int


def moves(board: Board, full: float) -> Iterator[Play | Press]:
    """The moves worth making, the most urgent first. A push starts at `full` elixir."""
    if not board.towers:
        return
    yield from _finish(board)
    casts = _casts(board)
    for gain, play in casts:
        if gain >= (_CLEARANCE if board.held[play.slot] >= _STALE else _BARGAIN):
            yield play
    yield from _abilities(board)
    if threats := _unanswered(board):
        yield from _defend(board, threats)
        yield from (play for gain, play in casts if gain >= _LAST_RESORT)
    else:
        yield from _boost(board)
        yield from _support(board)
        yield from _rush(board)
    if board.elixir >= full:
        yield from _attack(board, casts)


def _distance(a: Unit | Tower, b: Unit | Tower) -> float:
    return hypot(a.x - b.x, a.y - b.y)


def _finish(board: Board) -> Iterator[Play]:
    tower = board.towers[0]
    for slot, card in board.hand.items():
        if card.anywhere and tower.hp <= card.tower_damage:
            yield Play(slot, tower.x, tower.y)


def _casts(board: Board) -> list[tuple[float, Play]]:
    """Each spell's best cast at units, with what it destroys over what it costs. Best first."""
    if board.casting:
        return []
    casts = [
        max(aims)
        for slot, card in board.hand.items()
        if card.blast and (aims := list(_aims(board, slot)))
    ]
    return sorted(casts, reverse=True)


def _aims(board: Board, slot: int) -> Iterator[tuple[float, Play]]:
    spell = board.hand[slot]
    targets = [_led(u, spell) for u in board.enemy if spell.hits_air or not u.facts.flying]
    for target in targets:
        x, y = target.x, target.y
        if not spell.anywhere:
            y = min(y - min(spell.reach / 2, 2), _BRIDGE)
        hit = [u for u in targets if _covers(spell, x, y, u.x, u.y)]
        if not hit:
            continue
        if spell.most_targets:
            hit = sorted(hit, key=lambda unit: -unit.hp)[: spell.most_targets]
        x = sum(u.x for u in hit) / len(hit)
        if spell.anywhere:
            y = sum(u.y for u in hit) / len(hit)
        gain = sum(u.worth * _destroyed(u, spell.damage) for u in hit)
        if any(_covers(spell, x, y, tower.x, tower.y, margin=1) for tower in board.towers):
            gain += _TOWER_RATE * spell.tower_damage
        if spell.count:  # the troop that it leaves is half of what it is for
            gain += spell.elixir / 2
        yield gain / spell.elixir, Play(slot, x, y)


def _destroyed(unit: Unit, damage: float) -> float:
    """The share of its worth that a unit loses. A wounded unit hits as hard as before."""
    return 1.0 if damage >= unit.hp else _WOUND * damage / unit.hp


def _led(unit: Unit, spell: Facts) -> Unit:
    """The unit, where it will have walked to when the spell lands."""
    if not unit.moving:
        return unit
    seconds = 0.7
    if spell.anywhere and spell.flight_speed:
        seconds = hypot(unit.x - _KING[0], unit.y - _KING[1]) / (_WALK * spell.flight_speed)
    return unit._replace(y=unit.y - _WALK * unit.facts.speed * seconds)


def _covers(spell: Facts, x: float, y: float, at_x: float, at_y: float, margin: float = 0) -> bool:
    """Whether a cast on (x, y) touches a point. A rolling spell sweeps a strip."""
    if spell.reach:
        return abs(at_x - x) <= spell.splash + margin and 0 <= at_y - y <= spell.reach + margin
    return hypot(at_x - x, at_y - y) <= spell.splash + margin


def _abilities(board: Board) -> Iterator[Press]:
    """Every ability helps in a fight, so it is used when enough is at stake near its unit."""
    for number, unit in board.buttons:
        near = unit.facts.reach + _NEAR
        at_stake = sum(u.worth for u in board.enemy if _distance(u, unit) < near)
        at_tower = any(_distance(tower, unit) < near for tower in board.towers)
        if (at_stake >= 2 or at_tower) and unit.hp >= unit.facts.hitpoints / 3:
            yield Press(number)


def _unanswered(board: Board) -> list[Unit]:
    """The attackers of the lane where they most outweigh its defenders, if they do."""
    worst, threats = _TOWER_HELP, []
    for left in (True, False):
        coming = [u for u in board.enemy if (u.x < _MIDDLE) == left and u.y < _RIVER + 2.5]
        if not coming:
            continue
        in_the_air = all(u.facts.flying for u in coming)
        guards = sum(
            u.worth
            for u in board.own
            if (abs(u.x - coming[0].x) < 7.5 and u.y < _RIVER + 1)
            and not u.facts.only_buildings
            and (u.facts.hits_air or not in_the_air)
        )
        if (excess := sum(u.worth for u in coming) - guards) > worst:
            worst, threats = excess, coming
    return threats


def _fitness(card: Facts, threats: list[Unit], lead: Unit) -> float:
    """How much of an answer to these attackers a card is, for its cost."""
    if card.only_buildings or not card.count or (card.spell and (card.anywhere or card.blast)):
        return 0.0
    # A melee troop may hit air through what it spawns, but that is too little to count on.
    hits_air = card.hits_air and (card.reach > _RANGED or not card.spawner)
    reachable = sum(u.worth for u in threats if hits_air or not u.facts.flying)
    safe = card.flying and not any(u.facts.hits_air for u in threats)
    edge = 1.0 + safe + (card.building and lead.facts.only_buildings)
    edge += bool(card.splash) * (len(threats) > 2)
    edge -= (card.count > 2) * bool(lead.facts.splash) / 2
    rate = card.damage_rate * min(1, lead.hp / card.damage) if card.damage else 0
    if card.one_shot:
        rate = card.damage / 3
    power = (card.count * rate) * (card.count * card.hitpoints) ** 0.5
    return float(reachable * edge * power**0.5 / card.elixir)


def _defend(board: Board, threats: list[Unit]) -> Iterator[Play]:
    lead = min(threats, key=lambda unit: unit.y)
    inward = 1 if lead.x < _MIDDLE else -1
    fitness = {slot: _fitness(card, threats, lead) for slot, card in board.hand.items()}
    if not any(fitness.values()):
        return
    slot = max(fitness, key=fitness.__getitem__)
    card = board.hand[slot]
    if card.building:
        yield Play(slot, _MIDDLE - inward * 0.5, 10.5)
    elif lead.facts.building:  # it will not come to us
        yield Play(slot, lead.x, min(lead.y - 1, _BRIDGE))
    elif card.spell:
        yield Play(slot, lead.x, lead.y - 2)
    elif card.reach > _RANGED:
        yield Play(slot, lead.x + inward * 2.5, min(lead.y - card.reach, 9.0))
    elif lead.y < _RIVER + 0.5:
        yield Play(slot, lead.x + inward, min(lead.y - 2, 11.5))


def _is_raider(card: Facts) -> bool:
    """Whether it puts its units down right by a tower."""
    return card.anywhere and card.count > 0


def _is_siege(card: Facts) -> bool:
    return card.building and card.reach > _SIEGE


def _boost(board: Board) -> Iterator[Play]:
    """Speed up the troops that have reached a tower, or freeze that tower."""
    for slot, card in board.hand.items():
        if board.casting or not (card.boost or card.stun >= _LONG_STUN):
            continue
        for tower in board.towers:
            push = [u for u in board.own if _distance(u, tower) < u.facts.reach + _NEAR]
            if sum(u.worth for u in push) >= 0.75 * card.elixir:
                at = max(push, key=lambda unit: unit.worth) if card.boost else tower
                yield Play(slot, at.x, at.y)


def _support(board: Board) -> Iterator[Play]:
    """Raid the tower that a sturdy unit keeps busy, or put damage behind that unit."""
    tanks = [u for u in board.own if u.facts.troop and u.hp > _TANK and u.y > 9]
    if not tanks:
        return
    tank = max(tanks, key=lambda unit: unit.hp)
    tower = min(board.towers, key=lambda t: _distance(t, tank))
    for slot, card in board.hand.items():
        if _is_raider(card) and tank.y > _RIVER:
            yield Play(slot, tower.x, tower.y)
    helpers = {s: c for s, c in board.hand.items() if c.troop and not c.only_buildings}
    helpers = {s: c for s, c in helpers.items() if not _is_raider(c)}
    if helpers and tank.y < _RIVER + 4:
        slot = max(helpers, key=lambda at: helpers[at].reach)
        if board.elixir >= helpers[slot].elixir + 1:
            yield Play(slot, tank.x, tank.y - 3)


def _rush(board: Board) -> Iterator[Play]:
    """A fast troop that goes for towers needs no full bar, only enough left to defend with."""
    lane = LANES[board.towers[0].x > _MIDDLE]
    for slot, card in board.hand.items():
        if card.only_buildings and card.speed > _FAST and board.elixir >= card.elixir + _RESERVE:
            yield Play(slot, lane, _BRIDGE)


def _attack(board: Board, casts: list[tuple[float, Play]]) -> Iterator[Play]:
    """Spend a full bar: on a stale card, on a new push if the board allows, or on a fighter."""

    pushing = any(u.facts.only_buildings and u.hp > _TANK for u in board.own)
    behind = sum(u.worth for u in board.enemy) - sum(u.worth for u in board.own) > _TOWER_HELP

    def rank(slot: int) -> tuple[bool, bool, bool, bool, float]:
        card = board.hand[slot]
        stale = board.held[slot] >= _STALE
        goes_for_towers = card.only_buildings or _is_raider(card) or _is_siege(card)
        leads = goes_for_towers and not pushing and not behind
        fights = card.troop and not card.only_buildings
        return stale, leads, fights, card.building, card.count * card.hitpoints - card.elixir

    if not board.hand:
        return
    slot = max(board.hand, key=rank)
    card, tower = board.hand[slot], board.towers[0]
    lane = LANES[tower.x > _MIDDLE]
    chip = _TOWER_RATE * card.tower_damage / card.elixir
    yield from (play for gain, play in casts if play.slot == slot and gain > chip)
    if card.boost and board.own:
        front = max(board.own, key=lambda unit: unit.y)
        yield Play(slot, front.x, front.y)
    elif card.anywhere:
        yield Play(slot, tower.x, tower.y)
    elif card.building:
        yield Play(slot, lane, _BRIDGE) if _is_siege(card) else Play(slot, _MIDDLE, 9.5)
    else:  # slow cards start at the back, so that the bar refills as they walk
        yield Play(slot, lane, _BRIDGE if card.spell or card.speed > _FAST else _BACK)
