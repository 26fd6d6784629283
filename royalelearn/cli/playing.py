"""Commands that play bots, or hand them on. None of them changes a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from royalelearn.cli import options as o

if TYPE_CHECKING:
    from royalelearn.batch import Episode
    from royalelearn.tools.evaluation import Match

app = Typer()

Player = Annotated[
    str, Argument(help="A run, checkpoint, snapshot or exported bot, or a script's name.")
]
Seed = Annotated[int, Option(min=0, max=2**53, help="Which battles are dealt.")]
Page = Annotated[Path, Option(**o.AS_PATH, help="The replay page to write.")]
Viser = Annotated[bool, Option("--viser", help="Also stream it to royaleviser, at game speed.")]


@app.command("eval")
def evaluate(
    a: Player,
    b: Player,
    games: Annotated[int, Option(min=1, max=1_000_000, help="Rounded up to pairs.")] = 200,
    seed: Seed = 0,
    temperature: Annotated[float | None, Option(help="At 1, bots explore as in training.")] = None,
    sets: o.Sets = None,
    workers: o.Workers = None,
    imports: o.Imports = None,
    as_json: o.AsJson = False,
) -> None:
    """Score A against B, from both seats."""
    from royalelearn.batch import MATCH_TEMPERATURE
    from royalelearn.tools import evaluation

    o.find_user_code(a, b)
    a, b, changes = evaluation.player(a), evaluation.player(b), o.changes(sets, workers)
    temperature = MATCH_TEMPERATURE if temperature is None else temperature
    match = evaluation.match([a, b], changes, imports or ())
    result = evaluation.evaluate(match, a, b, games, seed, temperature)
    if as_json:
        return o.show_json({"a": a, "b": b, **result._asdict()})
    return o.show(
        f"{a} against {b}\n"
        f"score {result.score:.3f}, 95% interval {result.low:.3f} to {result.high:.3f}\n"
        f"{result.games} games: {result.wins} won, {result.draws} drawn, {result.losses} lost\n"
        f"as blue {result.as_blue:.3f}, as red {result.as_red:.3f}"
    )


@app.command()
def gate(
    run: o.RunFolder,
    candidate: Annotated[str, Option(help="Its name, like snap:v3, or its digest.")],
    workers: o.Workers = None,
    imports: o.Imports = None,
) -> None:
    """Play the games of a gate again. Exits with 1 if they lead to another verdict."""
    from royalelearn.tools import evaluation

    o.find_user_code(run)
    recorded, again = evaluation.replay_gate(
        run, candidate, o.changes(None, workers), imports or ()
    )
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
    seed: Seed = 0,
    out: Page = Path("battle.html"),
    viser: Viser = False,
    sets: o.Sets = None,
    imports: o.Imports = None,
) -> None:
    """Play one battle and write it as a replay page."""
    from royalelearn.tools import evaluation

    o.find_user_code(checkpoint, opponent)
    players = evaluation.player(checkpoint), evaluation.player(opponent)
    match = evaluation.match(
        players, {"rollout.executor": "inline"} | o.changes(sets), imports or ()
    )
    _show_battle(match, *evaluation.play(match, [("eval", seed, players)]), out=out, viser=viser)


@app.command()
def replay(
    run: o.RunFolder,
    episode: Annotated[int, Option(min=0, help="The battle's ordinal, as in episodes.jsonl.")],
    out: Page = Path("battle.html"),
    viser: Viser = False,
    imports: o.Imports = None,
) -> None:
    """Rebuild a battle of a run from its seed and actions."""
    from royalelearn.tools import evaluation

    o.find_user_code(run)
    _show_battle(*evaluation.recorded(run, episode, imports or ()), out=out, viser=viser)


def _show_battle(match: "Match", episode: "Episode", *, out: Path, viser: bool) -> None:
    from royalelearn.rollout.env import replay
    from royalelearn.storage import outputs

    (blue, red), sides = episode.battle.players, episode.sides
    title = f"{blue} {sides[0].crowns}-{sides[1].crowns} {red}"
    env = match.make_env()
    outputs.write_page(out, *replay.page_and_trace(replay.record(env, episode), title))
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
