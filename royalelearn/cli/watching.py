"""Commands that show one battle."""

import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option, Typer

from royalelearn.cli import options as o
from royalelearn.errors import Refusal

if TYPE_CHECKING:
    from royalelearn.batch import Episode
    from royalelearn.tools.matches import Match

app = Typer()

Viser = Annotated[bool, Option("--viser", help="Also stream it to royaleviser, at game speed.")]
Ordinal = Annotated[int, Option(min=0, help="The battle's ordinal, as its log or list has it.")]
FromRun = Annotated[Path | None, Option(**o.AS_PATH, help="A run folder.")]
FromGames = Annotated[Path | None, Option(**o.AS_PATH, help="The games that eval listed.")]


@app.command()
def play(
    checkpoint: Annotated[
        str, Option("--checkpoint", "--run", help="The bot, or any other player.")
    ],
    opponent: Annotated[
        str, Option(help='Any player, or "human" to play it yourself.')
    ] = "tactician",
    deck: Annotated[str | None, Option(help="What you hold, or else what the bot does.")] = None,
    against: Annotated[str | None, Option(help="What the other side holds.")] = None,
    seed: Annotated[int | None, Option(min=0, max=2**53, help="Which battles are dealt.")] = None,
    out: Annotated[
        Path | None,
        Option(**o.AS_PATH, help="The page, battle.html, or a human's folder, battles."),
    ] = None,
    viser: Viser = False,
    browser: Annotated[bool, Option(help="Against a human, open the page.")] = True,
    sets: o.Sets = None,
    imports: o.Imports = None,
) -> None:
    """Play one battle and write it as a replay page, or play the bot yourself in the browser."""
    from royalelearn.batch import Battle
    from royalelearn.tools import entrants, matches

    o.find_user_code(checkpoint, opponent)
    bot, settings = (
        entrants.entrant(checkpoint, imports or ()),
        {"rollout.executor": "inline"} | o.changes(sets),
    )
    if opponent == "human":
        if viser:
            raise Refusal("A human plays in the browser, so --viser has nothing to show.")
        return _play_human(
            entrants.holding(bot, against), deck, out or Path("battles"), seed, settings, browser
        )
    other = entrants.entrant(opponent, imports or ())
    match, seed = (
        matches.arrange([entrants.holding(bot, deck), entrants.holding(other, against)], settings),
        seed or 0,
    )
    blue, red = match.players
    # The seed also says whose turn it is among many decks.
    own = blue.decks[seed % len(blue.decks)] if blue.decks else None
    theirs = red.decks[seed // max(1, len(blue.decks)) % len(red.decks)] if red.decks else None
    battle = Battle(
        ordinal=0, seed=seed, players=(blue.name, red.name), purpose="eval", decks=(own, theirs)
    )
    return _show_battle(
        match, *matches.play(match, [battle]), out=out or Path("battle.html"), viser=viser
    )


def _play_human(
    bot: Any,
    deck: str | None,
    folder: Path,
    seed: int | None,
    settings: dict[str, Any],
    browser: bool,
) -> None:
    from secrets import randbits

    from royalelearn.tools.battle.live import Session
    from royalelearn.tools.battle.server import serving

    session = Session(bot, deck, folder, randbits(32) if seed is None else seed, settings)
    with suppress(KeyboardInterrupt), serving(session) as address:
        o.show(f"Play at {address}\nCtrl-C ends it.")
        if browser:  # a browser in the terminal would not return
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        session.run(o.show)
    o.show("You won {}, drew {} and lost {}.".format(*session.tally))


def _found(
    run: Path | None, games: Path | None, episode: int, imports: Any
) -> tuple["Match", "Episode"]:
    from royalelearn.tools import listing, past

    o.find_user_code(run)
    if run and not games:
        return past.recorded(run, episode, imports or ())
    if games and not run:
        return listing.listed_game(games, episode, imports or ())
    raise Refusal("Say where the battle is, with either --run DIR or --games FILE.")


@app.command()
def replay(
    episode: Ordinal,
    run: FromRun = None,
    games: FromGames = None,
    out: Annotated[Path, Option(**o.AS_PATH, help="The page to write.")] = Path("battle.html"),
    viser: Viser = False,
    imports: o.Imports = None,
) -> None:
    """Rebuild a battle of a run, or of an eval, from its seed and actions."""
    _show_battle(*_found(run, games, episode, imports), out=out, viser=viser)


@app.command()
def review(
    episode: Ordinal,
    run: FromRun = None,
    games: FromGames = None,
    bot: Annotated[
        str | None, Option(help="Whose thoughts to show. By default, the run's.")
    ] = None,
    seat: Annotated[
        Literal["blue", "red"] | None, Option(help="By default, the bot's own.")
    ] = None,
    out: Annotated[Path, Option(**o.AS_PATH, help="The page to write.")] = Path("review.html"),
    imports: o.Imports = None,
) -> None:
    """Write a page of one battle, with the bot's chance of winning and what it considered."""
    from royalelearn.batch import LIVE, script_of
    from royalelearn.storage import outputs
    from royalelearn.tools import entrants
    from royalelearn.tools.battle import page, review

    outputs.check_page(out)
    match, played = _found(run, games, episode, imports)
    player = entrants.entrant(bot or run, imports or ()) if bot or run else None
    blue, red = (
        (name in (LIVE, player and player.name), not script_of(name))
        for name in played.battle.players
    )
    at = int(seat == "red" if seat else red > blue)
    outputs.write_page(out, page.review_page(review.review(match, played, player, at, at)).encode())
    o.show(f"Written to {out}")


def _show_battle(match: "Match", episode: "Episode", *, out: Path, viser: bool) -> None:
    from royalelearn.rollout.env import replay
    from royalelearn.storage import outputs

    (blue, red), sides = episode.battle.players, episode.sides
    title = f"{blue} {sides[0].crowns}-{sides[1].crowns} {red}"
    env = match.make_env()
    outputs.write_page(
        out, *replay.page_and_trace(replay.record(env, episode, match.parsers), title)
    )
    for colour, player, side in zip(("Blue", "Red"), (blue, red), sides, strict=True):
        o.show(f"{colour} is {player}, and held {', '.join(side.deck)}")
    o.show(f"{title}\nVerified, and written to {out} and {out.with_suffix('.msgpack')}")
    if viser:
        viewer = replay.Viewer(env)
        o.show(
            "Streaming as soon as royaleviser attaches to {}:{}".format(*viewer.publisher.address)
        )
        viewer.show(episode, match.parsers)
