"""Nothing stored can run code: a name in a file is used only if the user has named its module."""

from collections.abc import Collection

from msgspec import structs

from royalelearn.batch import SCRIPTED
from royalelearn.config import Config, Experiment, override, settings
from royalelearn.errors import refuse_if
from royalelearn.state import SavedBot, State

__all__ = ["OUTWARD_KEYS", "confined", "modules", "refuse_unnamed"]


_OUTWARD = "sinks.wandb", "sinks.viser", "rollout.ray_address"
OUTWARD_KEYS = [key for key in settings(Config()) if key.startswith(_OUTWARD)]
"""The settings that make a run talk to something else."""

type _Stored = Experiment | State | SavedBot | list[str]


def _names(stored: _Stored) -> list[str]:
    if isinstance(stored, list):
        return stored
    if isinstance(stored, SavedBot):
        return [*stored.env.code_names, stored.actor.net.kind]
    if isinstance(stored, Experiment):
        ladder = stored.ladder
        scripts = [*ladder.scripted_opponents, *ladder.anchors, *ladder.probe_opponents]
        return [*stored.env.code_names, stored.net.kind, *structs.astuple(stored.parts), *scripts]
    players = [member.name for member in stored.ladder.snapshots]
    actors = [stored.learner.teacher, *(member.actor for member in stored.ladder.snapshots)]
    if gate := stored.ladder.gate:
        players += [*gate.terms.anchors, *gate.terms.rivals, gate.terms.champion or ""]
    if deal := stored.upcoming:
        players += [name for table in deal.tables for battle in table for name in battle.players]
        actors += deal.actors.values()
    return [
        *_names(stored.config),
        *(actor.net.kind for actor in actors if actor),
        *(name.removeprefix(SCRIPTED) for name in players if name.startswith(SCRIPTED)),
    ]


def modules(stored: _Stored) -> list[str]:
    """The modules that using this state or bot would import."""
    return sorted({name.partition(":")[0] for name in _names(stored) if ":" in name})


def refuse_unnamed(stored: _Stored, imports: Collection[str], source: object) -> None:
    allowed = [imports] if isinstance(imports, str) else imports
    unnamed = [module for module in modules(stored) if module not in allowed]
    refuse_if(
        sorted(
            {
                repr(name)
                for name in _names(stored)
                if ":" in name and name.partition(":")[0] in unnamed
            }
        ),
        f"{source} asks to run code that you have not named",
        "If you trust it, name each module with --import MODULE, or imports=[...] in Python.",
    )


def confined(stored: Config) -> Config:
    """A stored config without the settings that reach beyond the run folder."""
    usual = settings(Config())
    return override(stored, {key: usual[key] for key in ("runs_dir", *OUTWARD_KEYS)})
