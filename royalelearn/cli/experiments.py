"""Commands that train more than one run, or in another way."""

import time
from math import inf
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, Typer

from royalelearn.cli import options as o
from royalelearn.errors import Refusal

app = Typer()


@app.command()
def compare(
    variants: Annotated[
        list[str],
        Argument(help='Each "key=value key=value", a config file, or "default" for no change.'),
    ],
    seeds: Annotated[int, Option(min=2, max=100, help="Runs of each variant.")] = 3,
    battles: Annotated[int | None, Option(min=1, help="For each run. 2,000 by default.")] = None,
    minutes: Annotated[float | None, Option(min=0.001, help="For each run, instead.")] = None,
    games: Annotated[int, Option(min=2, max=100_000, help="In each match.")] = 100,
    out: Annotated[Path, Option(**o.AS_PATH, help="The page to write.")] = Path("compare.html"),
    deck: o.OwnDeck = None,
    against: o.Against = None,
    config: o.ConfigFile = None,
    profile: o.Profile = None,
    sets: o.Sets = None,
    runs_dir: o.RunsDir = None,
    workers: o.Workers = None,
    imports: o.Imports = None,
    as_json: o.AsJson = False,
) -> None:
    """Train settings on several seeds, and say which is better. Run it again to go on."""
    from royalelearn.run.console import Screen
    from royalelearn.run.opened import Silent
    from royalelearn.storage import outputs, trust
    from royalelearn.tools.compare import page, trials, verdicts

    if battles and minutes:
        raise Refusal("Give --battles or --minutes, not both.")
    o.find_user_code()
    outputs.check_page(out)
    base = o.config(
        config, profile, o.changes(sets, workers, runs_dir=runs_dir), imports, deck, against
    )
    sides, budget = (
        trials.variants(base, variants),
        trials.Budget(battles or (None if minutes else 2000), minutes),
    )
    runs: dict[str, list[Path]] = {side.label: [] for side in sides}
    for seed in range(seeds):  # in turns, so that a machine whose speed drifts favours none
        for side in sides:
            with Screen() as screen:
                observer = Silent() if as_json else screen
                observer.say(f"\n{side.label}, seed {seed + 1} of {seeds}")
                folder = trials.train(side, seed, budget, observer, imports or ())
            if folder is None:
                o.show("Stopped. The same command goes on from here.")
                raise Exit(0)
            runs[side.label].append(folder)
    own = [*(imports or ()), *(m for side in sides for m in trust.modules(side.config.experiment))]
    found = verdicts.differences(runs, base, games, own)
    outputs.write_page(out, page.page(runs, found).encode(errors="replace"))
    if as_json:
        return o.show_json([each._asdict() | {"verdict": each.verdict} for each in found])
    o.show("")
    o.show_table(verdicts.HEADS, [each.cells() for each in found])
    return o.show(f"Written to {out}")


@app.command()
def clone(
    bot: Annotated[str | None, Option(help="A bot or script, which then plays itself.")] = None,
    run: Annotated[Path | None, Option(**o.AS_PATH, help="A run, for its latest battles.")] = None,
    traces: Annotated[
        list[Path] | None,
        Option("--traces", **o.AS_PATH, help="A royalegym trace, or a folder of them. Repeatable."),
    ] = None,
    seat: Annotated[Literal["blue", "red"] | None, Option(help="Of traces, only this one.")] = None,
    out: Annotated[Path, Option(**o.AS_PATH, help="The bot folder to write.")] = Path("clone"),
    battles: Annotated[int, Option(min=2, max=100_000, help="The most to learn from.")] = 1000,
    minutes: o.Minutes = None,
    deck: o.OwnDeck = None,
    against: o.Against = None,
    config: o.ConfigFile = None,
    profile: o.Profile = None,
    sets: o.Sets = None,
    device: o.Device = None,
    workers: o.Workers = None,
    imports: o.Imports = None,
) -> None:
    """Fit a fresh network to someone's play. The result is a bot, for warm_start.bot."""
    began = time.monotonic()
    from royalelearn.config import decks
    from royalelearn.storage import bots, outputs
    from royalelearn.tools import entrants
    from royalelearn.tools.clone import fitting, sources

    if sum(map(bool, (bot, run, traces))) != 1 or (seat and not traces):
        raise Refusal(
            "Say whom to clone, with one of --bot, --run and --traces. --seat is for traces."
        )
    o.find_user_code(bot, run)
    outputs.check_tree(out, "bot")
    source: sources.Source
    if traces:
        source = sources.Traces(traces, (("blue", "red").index(seat),) if seat else (0, 1))
    else:
        source = (
            sources.Logs(run, imports or ())
            if run
            else sources.Play(entrants.entrant(bot, imports or (), lookahead=False))
        )
    changes = o.changes(sets, workers, device=device)
    asked = o.config(config, profile, changes, imports, deck, against)
    asked = fitting.with_defaults(asked, source, changes | decks.of_flags(deck, against))
    seconds = inf if minutes is None else 60 * minutes - (time.monotonic() - began)
    fitted = fitting.clone(source, asked, battles, seconds, o.show)
    if note := bots.export(bots.bot_of(fitted.state), out):
        o.show(note)
    shares = ", ".join(f"{head} {share:.0%}" for head, share in fitted.agreement.items())
    o.show(f"Agreement on held-out battles: {shares}\nWritten to {out}")
