"""Commands that play bots, or hand them on. None of them changes a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from royalelearn.cli import options as o
from royalelearn.cli import scores
from royalelearn.errors import Refusal

if TYPE_CHECKING:
    from royalelearn.batch import Episode
    from royalelearn.tools.matches import Match

app = Typer()

Players = Annotated[
    list[str],
    Argument(
        help="Each a run, RUN:champion, RUN:v3, a checkpoint, a bot, a script or module:Class."
    ),
]
Seed = Annotated[int, Option(min=0, max=2**53, help="Which battles are dealt.")]
Page = Annotated[Path, Option(**o.AS_PATH, help="The replay page to write.")]
Viser = Annotated[bool, Option("--viser", help="Also stream it to royaleviser, at game speed.")]


@app.command("eval")
def evaluate(
    players: Players,
    games: Annotated[int, Option(min=1, max=1_000_000, help="Rounded up to pairs.")] = 200,
    seed: Seed = 0,
    deck: Annotated[str | None, Option(help="What the first player holds, if not its own.")] = None,
    against: Annotated[str | None, Option(help="What the others hold, if not their own.")] = None,
    temperature: Annotated[float | None, Option(help="At 1, bots explore as in training.")] = None,
    sets: o.Sets = None,
    workers: o.Workers = None,
    imports: o.Imports = None,
    as_json: o.AsJson = False,
) -> None:
    """Score the first player against the second, from both seats. More make a round robin."""
    from royalelearn.tools import evaluation, listing, matches

    if len(players) < 2:
        raise Refusal("Name two players or more, as in: eval RUN tactician")
    o.find_user_code(*players)
    settings = o.changes(sets, workers)
    entrants = [
        matches.holding(matches.entrant(each, imports or (), temperature), against if at else deck)
        for at, each in enumerate(players)
    ]
    if len(entrants) == 2:
        result = evaluation.meet(matches.arrange(entrants, settings), games, seed)
        return o.show_json(listing.as_json(result)) if as_json else scores.show_result(result)
    table, results = evaluation.round_robin(entrants, games, seed, settings)
    if as_json:
        listed = list(map(listing.as_json, results))
        return o.show_json({"table": [each._asdict() for each in table], "matches": listed})
    return scores.show_round_robin(table, results)


@app.command()
def gate(
    run: o.RunFolder,
    candidate: Annotated[str, Option(help="Its name, like snap:v3, or its digest.")],
    workers: o.Workers = None,
    imports: o.Imports = None,
) -> None:
    """Play the games of a gate again. Exits with 1 if they lead to another verdict."""
    from royalelearn.tools import past

    o.find_user_code(run)
    recorded, again = past.replay_gate(run, candidate, o.changes(None, workers), imports or ())
    for label, decision in (("recorded", recorded), ("played again", again)):
        if decision is None:
            o.show(f"{label}: the same games no longer decide it")
            continue
        duel = (
            " Score against the champion {:.3f} ({:.3f} to {:.3f}).".format(*decision.score)
            if decision.score
            else ""
        )
        o.show(
            f"{label}: {decision.verdict} after {2 * len(decision.pairs)} games: "
            f"{decision.reason}.{duel}"
        )
    raise Exit(0 if again and again.verdict == recorded.verdict else 1)


@app.command()
def play(
    checkpoint: Annotated[str, Option("--checkpoint", "--run", help="The bot, which plays blue.")],
    opponent: Annotated[str, Option(help="A script's name, or another bot.")] = "tactician",
    deck: Annotated[str | None, Option(help="What the bot holds, if not its own.")] = None,
    against: Annotated[str | None, Option(help="What the opponent holds, if not its own.")] = None,
    seed: Seed = 0,
    out: Page = Path("battle.html"),
    viser: Viser = False,
    sets: o.Sets = None,
    imports: o.Imports = None,
) -> None:
    """Play one battle and write it as a replay page."""
    from royalelearn.batch import Battle
    from royalelearn.tools import matches

    o.find_user_code(checkpoint, opponent)
    entrants = [
        matches.holding(matches.entrant(player, imports or ()), held)
        for player, held in ((checkpoint, deck), (opponent, against))
    ]
    match = matches.arrange(entrants, {"rollout.executor": "inline"} | o.changes(sets))
    blue, red = match.players
    # The seed also says whose turn it is among many decks.
    own = blue.decks[seed % len(blue.decks)] if blue.decks else None
    other = red.decks[seed // max(1, len(blue.decks)) % len(red.decks)] if red.decks else None
    battle = Battle(
        ordinal=0, seed=seed, players=(blue.name, red.name), purpose="eval", decks=(own, other)
    )
    _show_battle(match, *matches.play(match, [battle]), out=out, viser=viser)


@app.command()
def replay(
    episode: Annotated[int, Option(min=0, help="The battle's ordinal, as its log or list has it.")],
    run: Annotated[Path | None, Option(**o.AS_PATH, help="A run folder.")] = None,
    games: Annotated[
        Path | None, Option(**o.AS_PATH, help="A file of what eval --json printed.")
    ] = None,
    out: Page = Path("battle.html"),
    viser: Viser = False,
    imports: o.Imports = None,
) -> None:
    """Rebuild a battle of a run, or of an eval, from its seed and actions."""
    from royalelearn.tools import listing, past

    o.find_user_code(run)
    if run and not games:
        found = past.recorded(run, episode, imports or ())
    elif games and not run:
        found = listing.listed_game(games, episode, imports or ())
    else:
        raise Refusal("Say where the battle is, with either --run DIR or --games FILE.")
    _show_battle(*found, out=out, viser=viser)


def _show_battle(match: "Match", episode: "Episode", *, out: Path, viser: bool) -> None:
    from royalelearn.rollout.env import replay
    from royalelearn.storage import outputs

    (blue, red), sides = episode.battle.players, episode.sides
    title = f"{blue} {sides[0].crowns}-{sides[1].crowns} {red}"
    env = match.make_env()
    guests = {
        name: each
        for name, each in match.guests.items()
        if each.action_parser or ":" in each.factory
    }
    outputs.write_page(out, *replay.page_and_trace(replay.record(env, episode, guests), title))
    for player, side in zip((blue, red), sides, strict=True):
        o.show(f"{player} held {', '.join(side.deck)}")
    o.show(f"{title}\nVerified, and written to {out} and {out.with_suffix('.msgpack')}")
    if viser:
        viewer = replay.Viewer(env)
        o.show(
            "Streaming as soon as royaleviser attaches to {}:{}".format(*viewer.publisher.address)
        )
        viewer.show(episode)


@app.command()
def export(
    source: Annotated[
        Path, Option("--checkpoint", "--run", **o.AS_PATH, help="A run, checkpoint or snapshot.")
    ],
    out: Annotated[Path, Option(**o.AS_PATH, help="The bot folder to write.")] = Path("bot"),
    onnx: Annotated[bool, Option("--onnx", help="Also write bot.onnx.")] = False,
    imports: o.Imports = None,
) -> None:
    """Write a small bot folder to share."""
    from royalelearn.storage import bots

    o.find_user_code(source)
    if note := bots.export(bots.read_bot(source, imports or ()), out, onnx):
        o.show(note)
    o.show(f"Written to {out}")
