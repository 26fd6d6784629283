"""What each card does, read from the engine's card table.

Much of the table is nested. A card deploys units, a unit spawns others or leaves them behind when
it dies, and a spell or an attack is a chain of effects: projectiles and areas, with their buffs.
"""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from royalegym.protocol import CardInfo, Placement, card_is_spell

from royalelearn.layout import CARD_FACTS
from royalelearn.rollout.env.internals import card_table
from royalelearn.tree import Array

__all__ = [
    "Facts",
    "deployed",
    "fact_table",
    "facts",
    "forms",
    "left_behind",
    "spawned",
    "unit_facts",
]

type Row = dict[str, Any]
"""An entry of the table. Its distances are in thousandths of a tile, and its times in ms."""

_LEVEL = 11
"""That battles are played at. The table gives damage and hitpoints at a rarity's first level."""
_MEDIUM_SPEED = 60
_ANYWHERE = Placement.SPELL, Placement.SPELL_NOT_ON_WATER, Placement.TUNNEL
_TYPICAL = {
    "elixir": 4,
    "count": 3,
    "hitpoints": 1500,
    "damage": 300,
    "damage_rate": 200,
    "reach": 5,
    "splash": 2,
}


class Facts(NamedTuple):
    """Of a card, or of one kind of unit. Distances are in tiles.

    The attack is the spell's own, or else that of the first unit. A unit that has none, such as a
    hut, is given the attack of what comes out of it.
    """

    elixir: int = 0
    troop: bool = False
    building: bool = False
    spell: bool = False
    count: int = 0  # type: ignore[assignment]
    """Units that one play puts down, a spell's included."""
    hitpoints: int = 0
    """The mean over those units."""
    damage: float = 0.0
    """Of one attack at full strength, or all that a spell does to a troop that stays in it."""
    damage_rate: float = 0.0
    """Of one unit, each second."""
    speed: float = 0.0
    """1 is a medium walk."""
    reach: float = 0.0
    """The range of an attack, or how far a spell rolls."""
    splash: float = 0.0
    flying: bool = False
    hits_air: bool = False
    """Whether the spell does, or any unit of the card."""
    only_buildings: bool = False
    anywhere: bool = False
    """Whether it can be played in the enemy's half."""
    spawner: bool = False
    one_shot: bool = False
    """Whether the unit dies of its own attack."""
    blast: bool = False
    """Whether `damage` is done by a spell itself, and not by the units that it brings."""
    tower_damage: float = 0.0
    """What a blast does to a crown tower."""
    most_targets: int = 0
    """How many units a blast picks, the healthiest first. 0 if it hits them all."""
    stun: float = 0.0
    """Seconds for which a blast holds its targets still."""
    boost: bool = False
    """Whether a spell does something for own troops."""
    flight_speed: float = 0.0
    """Of a spell that is thrown from the king's tower, on the scale of `speed`."""


@cache
def facts(card: CardInfo) -> Facts:
    """The facts of a card in its basic form."""
    row = next(iter(forms(card.name)), {})
    units = deployed(row)
    spell = card_is_spell(card)
    building = card.card_kind == "BUILDING" or card.placement == Placement.BUILDING
    known = unit_facts(units[0]) if units else Facts()
    fighters = units + [child for unit in units for child in spawned(unit)]
    known = known._replace(hits_air=any(unit_facts(name).hits_air for name in fighters))
    if spell:
        known = _with_spell(known, row)
    hitpoints = [unit_facts(name).hitpoints for name in units]
    if card.count:  # the engine corrects the table here and there
        hitpoints[: card.count] = [card.hitpoints] * card.count
    return known._replace(
        elixir=card.elixir,
        troop=not spell and not building,
        building=building,
        spell=spell,
        count=len(hitpoints),
        hitpoints=sum(hitpoints) // max(1, len(hitpoints)),
        speed=0 if building else known.speed,
        flying=card.flying,
        anywhere=card.placement in _ANYWHERE,
    )


@cache
def unit_facts(name: str) -> Facts:
    """The facts of one of the engine's `unit_types()`. It has no cost of its own."""
    unit = _table().units.get(name, {})
    attacker = next(filter(_attack_damage, _family(name)), unit)
    damage = _level_scale(attacker) * _attack_damage(attacker)
    radii = [_radius(effect) for effect in _shots(attacker) if _harm(effect).damage]
    return Facts(
        troop="speed" in unit,
        building="speed" not in unit,
        count=1,
        hitpoints=int(_level_scale(unit) * unit.get("hitpoints", 0)),
        damage=damage,
        damage_rate=1000 * damage / attacker.get("hit_speed_ms", 1000),
        speed=unit.get("speed", 0) / _MEDIUM_SPEED,
        reach=attacker.get("range_milli", 0) / 1000,
        splash=max(radii, default=attacker.get("area_damage_radius_milli", 0)) / 1000,
        flying="flying_height" in unit,
        hits_air=damage > 0 and "attacks_air" in attacker and "target_only_buildings" not in unit,
        only_buildings="target_only_buildings" in unit,
        anywhere="spawn_pathfind" in unit,
        spawner=bool(spawned(name)),
        one_shot="kamikaze" in unit,
    )


def fact_table(cards: Sequence[CardInfo | None]) -> Array:
    """`Layout.card_facts`: the square root of each fact over a typical value."""
    rows = [
        [getattr(facts(card), name) / _TYPICAL.get(name, 1) if card else 0 for name in CARD_FACTS]
        for card in [None, *cards]
    ]
    return np.sqrt(np.array(rows, np.float32).clip(0, 9))


def forms(card: str) -> list[Row]:
    """A card's entries: the basic one first, then its evolution and its hero if it has them."""
    return _table().forms.get(card, [])


def deployed(form: Row) -> list[str]:
    """The name of each unit that one play of this form puts down."""
    spell = form.get("spell", {})
    if "variant" in spell:  # it plays as one of several cards, and costs as much as the first
        return deployed(forms(spell["variant"]["options"][0]["card"])[0])
    if "summon_resolution" in form:
        return list(form["summon_resolution"]["characters"])
    if "summon_character" in form:
        first: list[str] = [form["summon_character"]] * form["count"]
        return first + _named(form.get("second_summon"))
    return _solid(_named(spell.get("summon")) + _released(form | spell))


def spawned(name: str) -> list[str]:
    """One wave of the units that a unit makes while it lives, or those that ride on it."""
    unit = _table().units.get(name, {})
    keys = "spawner", "interval_spawner", "life_state_spawner"
    return [child for key in keys for child in _named(unit.get(key))]


def left_behind(name: str) -> list[str]:
    """The units that take a unit's place when it dies, or when it ends its tunnel."""
    unit = _table().units.get(name, {})
    if morph := unit.get("spawn_pathfind", {}).get("morph"):
        return [morph]
    remains = _released({"area_effect_object": unit.get("death_area_effect")})
    return _solid(_named(unit.get("death_spawn")) + remains)


class _Table(NamedTuple):
    forms: dict[str, list[Row]]
    units: dict[str, Row]
    projectiles: dict[str, Row]
    areas: dict[str, Row]
    rarities: dict[str, Row]


@cache
def _table() -> _Table:
    """Without the fields that are null, false or zero, so that a field applies if it is there."""
    whole = json.loads(card_table(), object_pairs_hook=lambda pairs: {k: v for k, v in pairs if v})
    parts = "units", "projectiles", "area_effect_objects", "rarities"
    table = _Table({}, *[whole[part] for part in parts])
    for form in whole["cards"] + whole.get("evolutions", []) + whole.get("hero_forms", []):
        table.forms.setdefault(form.get("form_of", form["name"]), []).append(form)
        table.units.update(form.get("tables", {}).get("units", {}))
    return table


def _level_scale(row: Row) -> float:
    rarity = _table().rarities[row.get("rarity", "Common")]
    level = _LEVEL - rarity.get("relative_level", 0)
    return float(rarity["multiplier_percent_by_level"][level - 1] / 100)


def _named(group: Row | None) -> list[str]:
    if not group:
        return []
    return [group["character"]] * int(group.get("count") or group.get("number", 1))


def _solid(names: list[str]) -> list[str]:
    """Bombs, bottles and falling barrels have no hitpoints. Each gives way to what is in it."""
    return [
        unit
        for name in names
        for unit in ([name] if "hitpoints" in _table().units.get(name, {}) else left_behind(name))
    ]


def _family(name: str) -> Iterator[Row]:
    """A unit, then what it turns into and all that comes out of it."""
    unit = _table().units.get(name, {})
    yield unit
    stages = [stage["into"] for stage in unit.get("stage_schedule", [])]
    for child in stages + spawned(name) + left_behind(name):
        yield from _family(child)


def _scheduled(effect: Row, kind: str) -> list[str]:
    """What an area spawns of one kind. An entry that is due after the area's end never runs."""
    return [
        entry["spawn"]
        for entry in effect.get("schedule", {}).get("entries", [])
        if entry.get("spawn_type") == kind and entry.get("delay_ms", 0) < effect["life_duration_ms"]
    ]


def _effects(source: Row) -> Iterator[Row]:
    """Every projectile and area that this sets off. A link is an entry, or an area's name."""
    keys = "projectile", "spawn_projectile", "area_effect_object", "spawn_area_effect_object"
    for link in [source.get(key) for key in keys] + _scheduled(source, "AreaEffectType"):
        if effect := _table().areas.get(link) if isinstance(link, str) else link:
            yield effect
            yield from _effects(effect)


def _released(source: Row) -> list[str]:
    names = []
    for effect in _effects(source):
        names += _scheduled(effect, "CharacterType")
        if "spawn_character" in effect:
            names += [effect["spawn_character"]] * effect.get("spawn_character_count", 1)
    return names


def _radius(effect: Row) -> int:
    return int(effect.get("radius_milli") or effect.get("projectile_radius_milli", 0))


class _Harm(NamedTuple):
    """Before scaling to the level."""

    damage: float
    tower_damage: float


def _harm(effect: Row) -> _Harm:
    """What one effect does to a target that stays in it."""
    strikes = effect.get("strike_area", {})
    holders = [effect, *effect.get("on_hit", {}).get("entries", []), *strikes.get("tiers", [])]
    buffs = [holder["buff"] for holder in holders if "buff" in holder] + strikes.get("options", [])
    if buff := next((buff for buff in buffs if "damage_per_second" in buff), None):
        pulses = effect["life_duration_ms"] // strikes.get("hit_frequency_ms", _period(buff))
        each = buff["damage_per_second"] * _period(buff) / 1000
        to_tower = buff.get("crown_tower_damage_per_hit", each * _tower_share(buff))
        return _Harm(pulses * each, pulses * to_tower)
    # An area that only times other effects has a damage too, which it never deals.
    deals = "speed" in effect or "hits_ground" in effect
    damage = deals * effect.get("damage", 0) * effect.get("spawn_count", 1)
    return _Harm(damage, damage * _tower_share(effect))


def _period(buff: Row) -> int:
    return int(buff["hit_frequency_ms"])


def _tower_share(effect: Row) -> float:
    return float(effect.get("crown_tower_damage_percent", 0) / 100)


def _shots(unit: Row) -> list[Row]:
    """The effects of one attack. With a custom first projectile, the usual one is for show."""
    first = _table().projectiles.get(unit.get("raw", {}).get("CustomFirstProjectile"))
    return list(_effects({"projectile": first} if first else unit))


def _attack_damage(unit: Row) -> float:
    """Of one attack on one target, before scaling to the level."""
    raw = unit.get("raw", {})
    if "variable_damage" in unit:
        return float(unit["variable_damage"]["damage3"])
    if "damage" in unit:
        return float(unit["damage"] * raw.get("MultipleProjectiles", raw.get("MultipleTargets", 1)))
    return max((_harm(effect).damage for effect in _shots(unit)), default=0)


def _with_spell(units: Facts, form: Row) -> Facts:
    """The facts of a spell's units, overwritten by what the spell itself does."""
    spell = form.get("spell", {})
    bottle = _table().units.get(spell.get("summon", {}).get("character"), {})
    effects = list(_effects(form | spell | {"spawn_projectile": bottle.get("death_area_effect")}))
    radius = max([_radius(effect) for effect in (spell, *effects)])
    known = units._replace(
        splash=radius / 1000 or units.splash,
        boost=any("only_own_troops" in effect for effect in effects),
        flight_speed=form.get("projectile", {}).get("speed", 0) / _MEDIUM_SPEED,
    )
    harm = max(map(_harm, effects), default=_Harm(0, 0))
    if not harm.damage:
        return known
    scale = _level_scale({}) * spell.get("projectile_waves", 1)
    air_keys = {"hits_air", "aoe_to_air", "strike_area"}
    return known._replace(
        blast=True,
        damage=scale * harm.damage,
        tower_damage=scale * harm.tower_damage,
        reach=max(effect.get("projectile_range_milli", 0) for effect in effects) / 1000,
        hits_air=any(air_keys & effect.keys() for effect in effects),
        most_targets=max(map(_most_targets, effects)),
        stun=max(map(_stun, effects)),
    )


def _stun(effect: Row) -> float:
    buff = effect.get("buff") or effect.get("target_buff", {})
    stops = buff.get("speed_multiplier_raw") == -100  # percent
    return effect["buff_time_ms"] / 1000 if stops else 0.0


def _most_targets(effect: Row) -> int:
    if "hit_biggest_targets" in effect:
        return int(effect["life_duration_ms"] // effect["hit_speed_ms"])
    return len(effect.get("strike_area", {}).get("catch_offsets_ms", []))
