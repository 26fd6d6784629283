"""Options that several commands share, and what they come to."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from royalelearn.errors import Refusal, printable
from royalelearn.paths import expanded

if TYPE_CHECKING:
    from royalelearn.config import Config

AS_PATH: Any = {"parser": expanded, "metavar": "PATH"}

ConfigFile = Annotated[
    Path | None, Option("--config", **AS_PATH, help="A TOML or JSON file of settings.")
]
Profile = Annotated[
    str | None, Option("--profile", help="default, smoke, laptop, workstation or many_core.")
]
Sets = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting. Repeatable.")
]
Imports = Annotated[
    list[str] | None,
    Option(
        "--import", metavar="MODULE", help="Let stored files use this module of yours. Repeatable."
    ),
]
Unneeded = Annotated[
    list[str] | None, Option("--import", metavar="MODULE", help="Not needed: no code is loaded.")
]
OwnDeck = Annotated[
    str | None,
    Option("--deck", help='Your deck: a name, eight cards with commas, a link, or "field".'),
]
Against = Annotated[
    str | None,
    Option(help="The other side's decks: field, modern, same, random, a list or a file."),
]
Workers = Annotated[int | None, Option(min=1, help="Worker processes. One a core by default.")]
Device = Annotated[str | None, Option(help="Where the update runs: cpu, cuda or auto.")]
RunName = Annotated[str | None, Option(help="The start of the run folder's name.")]
RunsDir = Annotated[str | None, Option(help="Where run folders are made.")]
RunFolder = Annotated[Path, Option("--run", **AS_PATH, help="A run folder.")]
UntilTimesteps = Annotated[int | None, Option(min=0, help="Stop at this total of timesteps.")]
UntilIterations = Annotated[int | None, Option(min=0, help="Stop at this total of iterations.")]
Minutes = Annotated[float | None, Option(min=0, help="Stop this long after starting.")]
AllowDirty = Annotated[
    bool, Option("--allow-dirty", help="Go on although code has new uncommitted changes.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def changes(sets: Sequence[str] | None, workers: int | None = None, **named: Any) -> dict[str, Any]:
    """The settings that `--set` and the flags of their own name give."""
    from royalelearn.config.reading import assignments

    given = named | {"rollout.workers": workers}
    return assignments(sets or ()) | {
        key: value for key, value in given.items() if value is not None
    }


def config(
    file: Path | None,
    profile: str | None,
    changed: dict[str, Any],
    imports: Sequence[str] | None,
    deck: str | None = None,
    against: str | None = None,
) -> "Config":
    """A config file is the user's own word, unless it is one that a run stored."""
    from royalelearn import config
    from royalelearn.storage import folders, trust

    if file and profile:
        raise Refusal('Give --config or --profile. A file names its own with profile = "NAME".')
    is_stored = file and file.name == "config.json" and folders.is_run(file.parent)
    if file and is_stored:
        config.keys.stored(config.reading.read(file), file)  # refuses a file of decks
    base = config.load(file) if file else config.profile(profile or "default")
    if file and is_stored:
        trust.refuse_unnamed(base.experiment, imports or (), file)
        if base.experiment.named_files:
            raise Refusal(f"{file} names other files. To have them read, use a copy of it.")
        base = trust.confined(base)
    flags = config.decks.of_flags(deck, against)
    if against is None and (
        "env.opponent_decks" in changed or base.experiment.env.opponent_decks != "same"
    ):
        flags.pop("env.opponent_decks", None)
    return config.override(base, changed | flags)


def find_user_code(*stored: Path | str | None) -> None:
    """Look for users' modules in the current folder, unless it is part of what was stored."""
    from royalelearn.storage import folders

    here = Path.cwd()
    inside = any(
        folders.is_run(folder) or (folder / "arrays.safetensors").exists()
        for folder in (here, *here.parents)
    )
    inside |= any(here.is_relative_to(expanded(folder).resolve()) for folder in stored if folder)
    sys.path[:] = (
        [entry for entry in sys.path if entry not in ("", str(here))]
        if inside
        else [*sys.path, str(here)]
    )


def show(text: object) -> None:
    """Print text that may come from a stored file."""
    typer.echo(printable(str(text)))


def show_table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print rows under their heads."""
    from rich.console import Console
    from rich.table import Table

    table = Table(*heads, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)


def show_json(value: Any) -> None:
    """Print trees and plain values as JSON."""
    import msgspec

    def plain(item: Any) -> Any:
        return item.tolist() if hasattr(item, "tolist") else dict(item)

    typer.echo(msgspec.json.format(msgspec.json.encode(value, enc_hook=plain)))
