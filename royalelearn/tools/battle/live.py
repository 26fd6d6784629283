"""Battles between a human and a bot, in real time."""

import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from royalelearn.batch import SCRIPTED, Battle, Episode
from royalelearn.config import decks
from royalelearn.config.experiment import Component, Deck, EnvConfig
from royalelearn.errors import Refusal
from royalelearn.kernels.rng import battle_seed
from royalelearn.rollout.collect import parcels
from royalelearn.rollout.env import replay
from royalelearn.rollout.env.frames import Camera, every_tick, with_full_bars
from royalelearn.rollout.env.wrapper import BattleEnv
from royalelearn.rollout.players import Player
from royalelearn.rollout.table import play_table
from royalelearn.storage import files
from royalelearn.tools import entrants, matches
from royalelearn.tools.battle.human import ACTIONS, Human
from royalelearn.tools.battle.page import review_page
from royalelearn.tools.battle.review import review
from royalelearn.tree import FrozenMap

__all__ = ["Session"]

_HUMAN = SCRIPTED + "<you>"
_TILES = EnvConfig(
    action_parser=Component(name="CachedTileParser", args=FrozenMap({"ability_buttons": True}))
)
_CATCHING_UP = 0.1
"""Seconds of lateness that are made up for. After a longer stall the battle simply goes on."""


class _Abandoned(BaseException):
    """Leaves a battle from within a step, past the handlers that blame the env for errors."""


class Session:
    """Plays on the thread that calls `run`. The page's requests come from others."""

    def __init__(
        self,
        bot: Player,
        deck: Any,
        folder: Path,
        seed: int,
        settings: Mapping[str, Any],
        speed: float = 1.0,
    ) -> None:
        self.human, self.folder, self.seed = (
            Human(lambda text: self.send({"notice": text})),
            folder,
            seed,
        )
        you = Player(_HUMAN, _TILES, opponent=self.human)
        own = entrants.holding(you, deck).decks or (bot.decks if bot.knows_only_mirrors else ())
        self.decks = {each.name: each for each in own}
        for name, each in decks.shipped().items():
            self.decks.setdefault(name, each)
        self.deck = next(iter(self.decks))
        self.match = matches.arrange(
            [you._replace(decks=tuple(self.decks.values()), is_told=True), bot], settings
        )
        self.bot, self.speed, self.tally = self.match.players[1], speed, [0, 0, 0]
        self.review = ""
        """The page of the latest battle that was finished."""
        self._shown: dict[str, Any] = {}
        self._tab: Callable[[dict[str, Any]], None] | None = None
        self._changed = threading.Condition()
        self._paused = self._restarts = self._is_closed = False

    def send(self, news: dict[str, Any]) -> None:
        """Tell the page, and keep all but notices for a page that is opened later."""
        self._shown |= {key: value for key, value in news.items() if key != "notice"}
        if tab := self._tab:
            tab(news)

    @contextmanager
    def attached(self, tab: Callable[[dict[str, Any]], None]) -> Iterator[None]:
        """The newest tab has the battle. When it closes, the battle is paused."""
        if older := self._tab:
            older({"replaced": True})
        tab(dict(self._shown))
        self._set(_tab=tab)
        try:
            yield
        finally:
            if self._tab is tab:
                self._set(_tab=None, _paused=True)

    def request(self, tab: object, message: Any) -> None:
        """Do what the page asks. What it cannot have asked is ignored."""
        match message if tab is self._tab else None:
            case {"tap": [int(option), int(cell)]} if 0 <= option < 7 and 0 <= cell < ACTIONS.cells:
                if self._paused:
                    self.send({"notice": "The battle is paused."})
                else:
                    self.human.tap(option, cell)
                self.send({"pending": self.human.pending})
            case {"paused": bool(paused)}:
                self._set(_paused=paused)
            case {"speed": 0.5 | 1 as speed}:
                self._set(speed=speed)
            case {"restart": str(name)} if name in self.decks:
                self._set(deck=name, _restarts=True, _paused=False)

    def close(self) -> None:
        """Have `run` return. A battle in progress is not saved."""
        self._set(_is_closed=True)

    def _set(self, **values: Any) -> None:
        with self._changed:
            vars(self).update(values)
            self._changed.notify_all()
        self.send({"paused": self._paused, "speed": self.speed, "deck": self.deck})

    def run(self, say: Callable[[str], None]) -> None:
        """Play battle after battle, until `close`."""
        self.send(
            {
                "bot": self.bot.name.removeprefix(SCRIPTED),
                "decks": list(self.decks),
                "tally": self.tally,
            }
        )
        for number in count():
            self._set(_restarts=False)
            self.send({"result": None})
            with suppress(_Abandoned):
                say(self._finish(self._play(number)))
                self._wait_until(lambda: False)
            if self._is_closed:
                return

    def _wait_until(self, is_ready: Callable[[], bool]) -> None:
        with self._changed:
            while not (self._restarts or self._is_closed or is_ready()):
                self._changed.wait(0.5)  # on Windows, Ctrl-C cannot end a wait without a limit
        if self._restarts or self._is_closed:
            raise _Abandoned

    def _play(self, number: int) -> Episode:
        theirs: tuple[Deck | None, ...] = self.bot.decks or (None,)
        battle = Battle(
            ordinal=number,
            seed=battle_seed(self.seed, "human", number),
            players=(_HUMAN, self.bot.name),
            purpose="eval",
            decks=(self.decks[self.deck], theirs[(self.seed + number) % len(theirs)]),
        )
        plan = matches.plan(self.match, [battle])
        return play_table(
            plan, parcels(plan, self.match.config.runtime), watch=self._in_real_time
        ).episodes[0]

    @contextmanager
    def _in_real_time(self, battle_env: BattleEnv) -> Iterator[None]:
        engine, due = battle_env.env.engine, 0.0
        camera = Camera(engine, 0)

        def show(state: Any, is_new: bool = False) -> None:
            nonlocal due
            due = max(due + state.tick_ms / 1000 / self.speed, time.monotonic() - _CATCHING_UP)
            time.sleep(max(0, due - time.monotonic()))
            frame = camera.frame(state)
            mask = battle_env.views[0].parser.action_mask(with_full_bars(state), 0)
            self.human.see(mask, frame["own"], is_new)
            legal = b64encode(np.packbits(mask[1:])).decode()
            self.send({"frame": frame, "legal": legal, "pending": self.human.pending})
            self._wait_until(lambda: bool(self._tab) and not self._paused)

        show(battle_env.env.battle_state, is_new=True)
        with every_tick(engine, show):
            yield

    def _finish(self, episode: Episode) -> str:
        """Show the result, and save the battle's trace and review."""
        you, bot = episode.sides
        outcome = round(2 * bot.score)
        self.tally[outcome] += 1
        text = f"{('You won', 'A draw', 'You lost')[outcome]}, {you.crowns} to {bot.crowns}."
        self.send({"result": {"text": text}, "tally": self.tally})
        env = self.match.make_env()
        self.review = review_page(review(self.match, episode, self.bot, seat=1, bottom=0, env=env))
        trace = replay.trace_bytes(replay.record(env, episode, self.match.parsers))
        try:
            with files.writing(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
                names = (self.folder / f"battle-{n:04d}.msgpack" for n in count(1))
                path = next(
                    each
                    for each in names
                    if not each.exists() and not each.with_suffix(".html").exists()
                )
                files.replace(path, trace)
                files.replace(path.with_suffix(".html"), self.review.encode())
            saved = f"Saved as {path}"
        except Refusal as refusal:
            saved = str(refusal)
        self.send({"result": {"text": text, "saved": saved}})
        return f"{text} {saved}"
