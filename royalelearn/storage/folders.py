"""Finding one's way in a run folder."""

import re
from contextlib import suppress
from itertools import chain
from pathlib import Path

from royalelearn.errors import Refusal
from royalelearn.paths import Where, expanded
from royalelearn.storage import files, formats

__all__ = [
    "ARCHIVES",
    "CHECKPOINTS",
    "checkpoints",
    "is_run",
    "locate",
    "refuse_foreign",
    "refuse_links",
    "refuse_others_files",
    "run_of",
]

CHECKPOINTS, SNAPSHOTS, BEFORE_CHANGE = ARCHIVES = "checkpoints", "snapshots", "before-change"

_OUR_FILES = (
    *("config.json", "identity.json", "drift.json", "control", "lock", "wandb-id"),
    *("metrics.jsonl", "episodes.jsonl", "alarms.jsonl", "changes.jsonl"),
    *("ladder/games.jsonl", "ladder/decisions.jsonl", "checkpoints/index.json"),
)

_OF_0_5 = ("policy.json", "environment.json", "actor_critic", "ladder/eval_seeds.json")
"""Names that royalelearn 0.5's runs, checkpoints and bots have, and ours never do."""


def checkpoints(run: Path) -> list[Path]:
    """A run's checkpoints, the oldest first. The index only mirrors these folders."""
    return sorted(
        path
        for path in (run / CHECKPOINTS).glob("*")
        if re.fullmatch("[0-9]{12}", path.name) and path.is_dir() and not path.is_symlink()
    )


def locate(where: Where) -> Path:
    """The folder itself if it holds a tree, and a run's newest checkpoint if it is a run."""
    folder = expanded(where)
    refuse_foreign(folder)
    if any((folder / name).exists() for name in (formats.MANIFEST, formats.TREE)):
        return folder
    if found := checkpoints(folder):
        refuse_links(folder)
        return found[-1]
    if not folder.is_dir():
        raise Refusal(f"There is no folder {folder}")
    runs = [str(path.parent) for path in sorted(folder.glob(f"*/{CHECKPOINTS}"))]
    hint = f" Runs inside it: {', '.join(runs[:10])}" if runs else ""
    raise Refusal(
        f"{folder} is not a run, a checkpoint or a bot: it has no {formats.MANIFEST}.{hint}"
    )


def is_run(folder: Path) -> bool:
    """By what its files say, since any project may have a `config.json`."""
    marks = {"identity.json": b'"master_seed"', "checkpoints/index.json": b'"state_digest"'}
    for name, mark in marks.items():
        with suppress(Refusal):
            text = files.read(folder / name)
            if mark in text and (b'"run_id"' in text or b'"rotates"' in text):
                return True
    return False


def refuse_others_files(folder: Path) -> None:
    """A folder can become a run only if that would overwrite and prune nothing."""
    if is_run(folder):
        return
    paths = [folder / name for name in _OUR_FILES]
    taken = [path for path in paths if path.exists() and (path.is_dir() or path.stat().st_size)]
    for path in taken + checkpoints(folder):
        raise Refusal(
            f"{folder} is not a run, and a run there would overwrite {path}. Name a new folder."
        )


def run_of(checkpoint: Path) -> Path | None:
    """The run that a checkpoint belongs to, unless it was copied out on its own."""
    run = checkpoint.absolute().parent.parent
    if is_run(run) and checkpoint.absolute() in checkpoints(run):
        return checkpoint.parent.parent if checkpoint.parent.name == CHECKPOINTS else run
    return None


def refuse_links(run: Path) -> None:
    """A link in a run that someone sent could lead reads and writes out of its folder."""
    # The W&B client keeps links in a folder of its own, which we neither read nor write.
    within = (folder.rglob("*") for folder in run.glob("*") if folder.name != "wandb")
    for path in chain(run.glob("*"), chain.from_iterable(within)):
        if path.is_symlink() or path.is_junction():
            raise Refusal(
                f"{path} is a link. A run folder may hold none: put the real thing there."
            )


def refuse_foreign(folder: Path) -> None:
    """Refuse a folder of royalelearn 0.5."""
    if any((folder / name).exists() for name in _OF_0_5):
        raise Refusal(
            f"{folder} was written by royalelearn 0.5. Its networks and files are not this "
            "version's, so it cannot be opened here, and it has not been touched. Use another "
            "folder, or royalelearn 0.5 for this one."
        )
