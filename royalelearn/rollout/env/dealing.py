"""Dealing decks: the env's own, and those that belong to a player."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from msgspec.structs import replace
from royalegym import DefaultStateMutator, StateMutator
from royalegym.protocol import CardInfo, MatchSetup

from royalelearn.config import decks
from royalelearn.config.experiment import Deck, EnvConfig
from royalelearn.errors import Refusal, refuse_if
from royalelearn.kernels.rng import stream
from royalelearn.rollout.env.cards import HERO, Card, game_name, read_deck, written
from royalelearn.tree import digest

__all__ = [
    "FieldDealer",
    "dealer",
    "deals_buttons",
    "decks_dealt",
    "held",
    "named",
    "needs_buttons",
    "setup",
    "spelled",
]

_TRIAL_DEALS = 1000


class FieldDealer(StateMutator):
    """Deals both seats the same deck, from one of the fields that ship."""

    def __init__(self, field: str = "field") -> None:
        self.field = field

    def config(self) -> dict[str, object]:
        return {"field": self.field}

    def build(self, rng: np.random.Generator, cards: Sequence[CardInfo]) -> MatchSetup:
        choices = decks.field(self.field)
        deck = _read(choices[rng.integers(len(choices))].cards, tuple(cards))
        return _mutator([deck, deck]).build(rng, cards)


def dealer(config: EnvConfig, cards: Sequence[CardInfo]) -> StateMutator:
    """What deals `env.deck`. An opponent's deck is put in afterwards, by `setup`."""
    if config.deck in decks.FIELDS:
        return FieldDealer(str(config.deck))
    return _mutator(_own(config, cards))


def _mutator(both: Sequence[Sequence[Card]]) -> DefaultStateMutator:
    names = [[card.name for card, _ in deck] for deck in both]
    forms = [[form for _, form in deck] for deck in both]
    return DefaultStateMutator(decks=names or None, forms=forms if np.any(forms) else None)


def _own(config: EnvConfig, cards: Sequence[CardInfo]) -> list[list[Card]]:
    both = [read_deck(deck, cards, config.evolved, config.heroes) for deck in decks.by_seat(config)]
    dealt = {card for deck in both for card, _ in deck}
    singled_out = (read_deck([name], cards)[0][0] for name in config.evolved + config.heroes)
    refuse_if(
        (
            f"{game_name(card.name)} is evolved or a hero, but in no deck"
            for card in singled_out
            if card not in dealt
        ),
        "Cannot deal env.deck",
    )
    return both


@lru_cache(maxsize=2048)
def _read(typed: tuple[str, ...], cards: tuple[CardInfo, ...]) -> list[Card]:
    return read_deck(typed, cards, key="env.opponent_decks")


def spelled(config: EnvConfig, cards: Sequence[CardInfo]) -> EnvConfig:
    """With every card under one name: the engine's in `env.deck`, and the game's elsewhere."""

    def as_the_engine(names: Sequence[str]) -> tuple[str, ...]:
        return tuple(written(read_deck([name], cards)[0], as_the_engine=True) for name in names)

    _own(config, cards)
    own, against = config.deck, config.opponent_decks
    if not isinstance(own, str):
        blue, red = map(as_the_engine, decks.by_seat(config))
        own = blue if blue == red else (blue, red)
    if not isinstance(against, str):
        against = tuple(_spelled_deck(deck, cards) for deck in against)
    evolved, heroes = as_the_engine(config.evolved), as_the_engine(config.heroes)
    return replace(config, deck=own, opponent_decks=against, evolved=evolved, heroes=heroes)


def _spelled_deck(deck: Deck, cards: Sequence[CardInfo]) -> Deck:
    names = tuple(map(written, _read(deck.cards, tuple(cards))))
    return replace(deck, name=deck.name or named(names).name, cards=names)


def named(cards: Sequence[str]) -> Deck:
    """A deck under its name if it is one that ships, and else under one made of its cards."""
    for deck in decks.shipped().values():
        if set(deck.cards) == set(cards):
            return replace(deck, cards=tuple(cards))
    return Deck(name=f"custom-{digest(sorted(cards))[:6]}", cards=tuple(cards))


def held(ids: Sequence[int], forms: Sequence[int], cards: Sequence[CardInfo]) -> tuple[str, ...]:
    """A deck of the engine's under the game's names."""
    return tuple(written((cards[c], form)) for c, form in zip(ids, forms or [0] * 8, strict=False))


def setup(
    mutator: StateMutator, given: Sequence[Deck | None], seed: int, cards: Sequence[CardInfo]
) -> MatchSetup:
    """The env's own deal, with these decks in the seats that are given one."""
    rng = stream(seed, "deal")
    usual = mutator.build(rng, cards)
    if not isinstance(usual, MatchSetup):
        raise Refusal(f"{type(mutator).__name__} starts from snapshots, whose decks cannot change.")
    ids, forms = list(usual.decks), list(usual.forms or [[0] * 8] * 2)
    for seat, deck in enumerate(given):
        if deck and deck.cards:
            its = _read(deck.cards, tuple(cards))
            ids[seat], forms[seat] = [card.card_id for card, _ in its], [form for _, form in its]
        elif deck:
            ids[seat], forms[seat] = DefaultStateMutator().build(rng, cards).decks[0], [0] * 8
    return replace(usual, decks=ids, forms=forms if np.any(forms) else None)


def _deals(mutator: StateMutator, cards: Sequence[CardInfo], count: int) -> list[MatchSetup]:
    rng, is_fixed = np.random.default_rng(0), type(mutator) is DefaultStateMutator and mutator.decks
    try:
        deals = [mutator.build(rng, cards) for _ in range(1 if is_fixed else count)]
    except ValueError as error:
        raise Refusal(f"{type(mutator).__name__} cannot deal a battle: {error}") from error
    return [deal for deal in deals if isinstance(deal, MatchSetup)]


def decks_dealt(mutator: StateMutator, cards: Sequence[CardInfo]) -> tuple[Deck, ...]:
    """The different decks in some of a mutator's deals."""
    found = {
        frozenset(names): names
        for deal in _deals(mutator, cards, 50)
        for ids, forms in zip(deal.decks, deal.forms or [[], []], strict=True)
        for names in [held(ids, forms, cards)]
    }
    return tuple(map(named, found.values()))


def deals_buttons(mutator: StateMutator, cards: Sequence[CardInfo]) -> bool:
    """Whether a champion or a hero turns up in many deals."""
    return any(
        any(cards[card].champion for deck in deal.decks for card in deck)
        or any(HERO in forms for forms in deal.forms or ())
        for deal in _deals(mutator, cards, _TRIAL_DEALS)
    )


def needs_buttons(given: Sequence[Deck], cards: Sequence[CardInfo]) -> bool:
    """Whether any of these decks holds a champion or a hero, or is random and so may."""
    every = [card for deck in given for card in _read(deck.cards, tuple(cards))]
    return any(card.champion or form == HERO for card, form in every) or not all(
        d.cards for d in given
    )
