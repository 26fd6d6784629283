"""Commands that only look."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from royalelearn.cli import options as o
from royalelearn.errors import Refusal

app = Typer()

Stored = Annotated[
    Path, Argument(**o.AS_PATH, help="A run, for its newest checkpoint, or one checkpoint.")
]


@app.command()
def cards(as_json: o.AsJson = False) -> None:
    """List the cards with their forms, and the decks that ship."""
    from royalelearn.config import decks
    from royalelearn.rollout.env import building
    from royalelearn.rollout.env.cards import catalogue

    listed = catalogue(building.spare_engine()("").cards())
    fields = {name: {deck.name: deck.cards for deck in decks.field(name)} for name in decks.FIELDS}
    if as_json:
        return o.show_json({"cards": [card._asdict() for card in listed], "decks": fields})
    rows = [(card.name, card.elixir, card.kind, ", ".join(card.forms)) for card in listed]
    o.show_table(("card", "elixir", "kind", "other forms"), rows)
    for name, field in fields.items():
        o.show("")
        o.show_table((name, "cards"), [(deck, ", ".join(held)) for deck, held in field.items()])
    return None


@app.command()
def config(
    deck: o.OwnDeck = None,
    against: o.Against = None,
    config: o.ConfigFile = None,
    profile: o.Profile = None,
    sets: o.Sets = None,
    imports: o.Imports = None,
    as_json: o.AsJson = False,
) -> None:
    """Print every setting, as a file that --config takes."""
    import tomli_w

    from royalelearn.config import nested

    tables = nested(o.config(config, profile, o.changes(sets), imports, deck, against))
    return o.show_json(tables) if as_json else o.show(tomli_w.dumps(tables))


@app.command("diff-state")
def diff_state(a: Stored, b: Stored, as_json: o.AsJson = False) -> None:
    """List what differs between two states. Exits with 0 if nothing does, and otherwise 1."""
    from royalelearn.storage import folders, formats
    from royalelearn.tree.diff import diff

    changes = diff(*(formats.read(folders.locate(folder))[1] for folder in (a, b)))
    if as_json:
        o.show_json({"equal": not changes, "changes": list(changes)})
    else:
        o.show(repr(changes))
    raise Exit(1 if changes else 0)


@app.command()
def identity(
    config: o.ConfigFile = None,
    profile: o.Profile = None,
    run: Annotated[
        Path | None, Option("--run", "--checkpoint", **o.AS_PATH, help="Read a stored one instead.")
    ] = None,
    sets: o.Sets = None,
    imports: o.Imports = None,
) -> None:
    """Print the identity and run id of a config or a run."""
    from royalelearn.run import create
    from royalelearn.storage import checkpoint, identity

    o.find_user_code(run)
    if run and (config or profile or sets):
        raise Refusal("--run reads what is stored, so it takes no --config, --profile or --set.")
    if run:
        state = checkpoint.load(run, imports or ())
    else:
        state = create.init(o.config(config, profile, o.changes(sets), imports), imports or ())
    o.show_json({"run_id": identity.run_id(state), "identity": identity.identity(state)})


@app.command()
def rate(run: o.RunFolder, _imports: o.Unneeded = None, as_json: o.AsJson = False) -> None:
    """Print a run's leaderboard, with 95% intervals."""
    from royalelearn.storage import checkpoint
    from royalelearn.tools.report import standings

    state = checkpoint.peek(run)
    board, circles = standings.leaderboard(state), state.ladder.ratings.non_transitivity
    if as_json:
        return o.show_json(
            {"players": [each._asdict() for each in board], "non_transitivity": circles}
        )
    o.show_table(standings.HEADS, [each.cells() for each in board])
    if not board:
        o.show("No gate has ended yet, so nobody has a rating.")
    return None if circles is None else o.show(f"non-transitivity {circles:.3f}")


@app.command()
def report(
    runs: Annotated[
        list[Path], Option("--run", **o.AS_PATH, help="A run folder. Repeat it to compare runs.")
    ],
    out: Annotated[Path, Option(**o.AS_PATH, help="The page to write.")] = Path("report.html"),
    _imports: o.Unneeded = None,
) -> None:
    """Write one HTML page of a run's ratings, curves, cards and alarms."""
    from royalelearn.storage import outputs
    from royalelearn.tools.report import page

    outputs.check_page(out)
    outputs.write_page(out, page.report(runs).encode(errors="replace"))
    o.show(f"Written to {out}")
