"""Finding one's way in a run folder."""

import re
from itertools import chain
from os import PathLike
from pathlib import Path

from royalelearn.errors import Refusal
from royalelearn.run import sealed

__all__ = [
    "CHECKPOINTS",
    "Where",
    "checkpoints",
    "locate",
    "refuse_foreign",
    "refuse_links",
    "run_of",
]

type Where = str | PathLike[str]

CHECKPOINTS, SNAPSHOTS = "checkpoints", "snapshots"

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
    folder = Path(where)
    refuse_foreign(folder)
    if any((folder / name).exists() for name in (sealed.MANIFEST, sealed.TREE)):
        return folder
    if found := checkpoints(folder):
        refuse_links(folder)
        return found[-1]
    if not folder.is_dir():
        raise Refusal(f"There is no folder {folder}")
    runs = [str(path.parent) for path in sorted(folder.glob(f"*/{CHECKPOINTS}"))]
    hint = f" Runs inside it: {', '.join(runs[:10])}" if runs else ""
    raise Refusal(
        f"{folder} is not a run, a checkpoint or a bot: it has no {sealed.MANIFEST}.{hint}"
    )


def run_of(checkpoint: Path) -> Path | None:
    """The run that a checkpoint belongs to, unless it was copied out on its own."""
    run = checkpoint.absolute().parent.parent
    is_run = any(
        (run / name).exists() for name in ("config.json", "identity.json", "metrics.jsonl")
    )
    if is_run and checkpoint.absolute() in checkpoints(run):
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
    if any((folder / name).exists() for name in _OF_0_5):
        raise Refusal(
            f"{folder} was written by royalelearn 0.5. Its networks and files are not this "
            "version's, so it cannot be opened here, and it has not been touched. Use another "
            "folder, or royalelearn 0.5 for this one."
        )
