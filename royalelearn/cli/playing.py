"""Commands that play bots, or hand them on. None of them changes a run."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from royalelearn.cli import options as o
from royalelearn.cli import scores
from royalelearn.errors import Refusal

app = Typer()

Players = Annotated[
    list[str],
    Argument(
        help="Each a run, RUN:champion, RUN:v3, a checkpoint, a bot, a script or module:Class."
    ),
]
Seed = Annotated[int, Option(min=0, max=2**53, help="Which battles are dealt.")]


@app.command("eval")
def evaluate(
    players: Players,
    games: Annotated[int, Option(min=1, max=1_000_000, help="Rounded up to pairs.")] = 200,
    seed: Seed = 0,
    deck: Annotated[str | None, Option(help="What the first player holds, if not its own.")] = None,
    against: Annotated[str | None, Option(help="What the others hold, if not their own.")] = None,
    temperature: Annotated[float | None, Option(help="At 1, bots explore as in training.")] = None,
    lookahead: Annotated[
        bool | None, Option(help="Whether bots try plays out first. By default, those that can do.")
    ] = None,
    losses: Annotated[
        bool, Option("--losses", help="List lost games, and how to open them.")
    ] = False,
    sets: o.Sets = None,
    workers: o.Workers = None,
    imports: o.Imports = None,
    as_json: o.AsJson = False,
) -> None:
    """Score the first player against the second, from both seats. More make a round robin."""
    from royalelearn.tools import entrants, evaluation, listing, matches

    if len(players) < 2:
        raise Refusal("Name two players or more, as in: eval RUN tactician")
    if losses and (as_json or len(players) > 2):
        raise Refusal("--losses is for two players, and --json already lists every game.")
    o.find_user_code(*players)
    settings = o.changes(sets, workers)
    entered = [
        entrants.holding(
            entrants.entrant(each, imports or (), temperature, lookahead), against if at else deck
        )
        for at, each in enumerate(players)
    ]
    if len(entered) == 2:
        result = evaluation.meet(matches.arrange(entered, settings), games, seed)
        if as_json:
            return o.show_json(listing.as_json(result))
        scores.show_result(result)
        return scores.show_losses(result, imports or ()) if losses else None
    table, results = evaluation.round_robin(entered, games, seed, settings)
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
