"""A state as a folder, and back."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin
from warnings import warn

import msgspec
from msgspec import Struct, structs

from royalelearn import advice, tree
from royalelearn.batch import Actor
from royalelearn.config import keys
from royalelearn.config.experiment import Experiment
from royalelearn.config.runtime import Config, Runtime
from royalelearn.errors import Refusal, refuse_if
from royalelearn.kernels.init import init
from royalelearn.paths import Where, expanded
from royalelearn.state import State
from royalelearn.storage import folders, formats, identity, outputs, trust, validity
from royalelearn.storage.migrations import FORMAT
from royalelearn.storage.provenance import Origin
from royalelearn.storage.trust import Imports

__all__ = [
    "Manifest",
    "Opened",
    "contents",
    "load",
    "open_checkpoint",
    "peek",
    "save",
    "typed",
]


class Manifest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A checkpoint's `manifest.json`."""

    format_version: int
    kind: str
    run_id: str
    identity: dict[str, Any]
    config: dict[str, Any]
    iteration: int
    cumulative_env_steps: int
    rotates: bool
    """A timed save, which only the next two of its kind outlive."""
    origin: Origin
    state_digest: str
    files: dict[str, str]


class Opened(NamedTuple):
    """A checkpoint that has been read and checked."""

    state: State
    manifest: Manifest
    afresh: tuple[str, ...]
    """The parts that were missing, and start again."""
    new_keys: tuple[str, ...]
    """The settings that it is older than, which have their defaults."""


def contents(
    state: State, runtime: Runtime, origin: Origin, rotates: bool = False
) -> dict[str, bytes]:
    """The files of a checkpoint, by name."""
    fields = {
        "run_id": identity.run_id(state),
        "identity": identity.identity(state),
        "config": keys.nested(Config(experiment=state.config, runtime=runtime)),
        "iteration": state.counters.iteration,
        "cumulative_env_steps": state.counters.env_steps,
        "rotates": rotates,
        "origin": structs.asdict(origin),
    }
    return formats.contents(state, "checkpoint", fields)


def save(state: State, folder: Where) -> None:
    """Write `state` as a checkpoint.

    An earlier checkpoint of this run in that folder is replaced. Any other is moved aside, with a
    warning that says where to.
    """
    refuse_if(validity.problems(state), "This state could not be loaded again, so it is not saved")
    stored = contents(state, Runtime(), Origin())
    ours = msgspec.json.decode(stored[formats.MANIFEST])

    def follows(theirs: dict[str, Any]) -> bool:
        same_run = theirs.get("run_id") == ours["run_id"]
        return same_run and theirs.get("iteration") in range(ours["iteration"] + 1)

    if aside := outputs.write_tree(expanded(folder), "checkpoint", stored, follows):
        warn(
            f"{folder} held another run's checkpoint or a later one. It is now in {aside}",
            stacklevel=2,
        )


def load(folder: Where, imports: Imports = ()) -> State:
    """The state of a checkpoint, or of a run's newest. `imports` names the modules it may use."""
    return open_checkpoint(folders.locate(folder), imports).state


def peek(folder: Where) -> State:
    """A checkpoint's state to look at, not to train. None of the code that it names is loaded."""
    folder = folders.locate(folder)
    return typed(_read(folder)[1], State, folder / formats.TREE)


def _read(folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    fields, plain = formats.read(folder)
    if fields.get("kind") != "checkpoint":
        raise Refusal(f"{folder} holds a bot, not a checkpoint. Open it with load_bot.")
    return fields, plain


def typed[T](plain: Any, kind: type[T], source: object) -> T:
    """What was read from `source`, as a tree of type `kind`."""
    try:
        return tree.build(plain, kind)
    except msgspec.ValidationError as error:
        raise Refusal(
            f"{source} holds something that this royalelearn does not know: {error}"
        ) from None


def open_checkpoint(folder: Path, imports: Imports, strict: bool = True) -> Opened:
    """Unless `strict`, a part of the tree that is missing starts afresh."""
    fields, plain = _read(folder)
    manifest, source = typed(fields, Manifest, folder / formats.MANIFEST), folder / formats.TREE
    kinds = tree.field_types(State)
    refuse_if(
        sorted(set(plain) - set(kinds)), f"{source} has fields that this royalelearn does not know"
    )
    absent = dict(_absent(plain, State, ""))
    is_older = manifest.format_version < FORMAT
    missing = [
        path for path, why in absent.items() if why == "lost" or (why == "new" and not is_older)
    ]
    lacking = {path.split(".")[0] for path in missing}
    if lacking & {"config", "layout", "counters"}:
        refuse_if(missing, f"{source} lacks parts of the state that cannot start afresh")
    way_on = f"To start such a part afresh, add {advice.setting('checkpoint.strict_load', False)}"
    refuse_if(missing if strict else (), f"{source} lacks parts of the state", way_on)
    parts = {
        name: typed(plain[name], kinds[name], f"{source}, in {name},")
        for name in plain.keys() - lacking
    }
    config = parts["config"] = keys.check(parts["config"], source)
    trust.refuse_unnamed(parts, imports, folder)
    if not strict and "learner" in parts:
        live = Actor(net=config.net, frame_stack=config.obs.frame_stack, weights=tree.FrozenMap())
        if any(validity.learner_problems(parts["learner"], live, parts["layout"])):
            lacking.add("learner")
            del parts["learner"]
    if "learner" in lacking:
        parts.pop("average", None)  # or the bot would stay the one that was lost
    state = structs.replace(init(config, parts["layout"]), **parts) if lacking else State(**parts)
    refuse_if(validity.problems(state), f"{source} holds a state that is not whole")
    new_keys = (path.removeprefix("config.") for path in absent if path.startswith("config."))
    return Opened(state, manifest, tuple(sorted(lacking)), tuple(new_keys))


def _absent(plain: Any, kind: Any, prefix: str) -> Iterator[tuple[str, str]]:
    """Each absent field: a "setting" or a "new" one if it has a default, and otherwise "lost"."""
    if get_origin(kind) is tree.FrozenMap and isinstance(plain, Mapping):
        for name, item in plain.items():
            yield from _absent(item, get_args(kind)[0], f"{prefix}{name}.")
    elif get_origin(kind) is tuple and isinstance(plain, list) and get_args(kind)[-1] is ...:
        for at, item in enumerate(plain):
            if isinstance(item, Mapping):
                yield from _absent(item, get_args(kind)[0], f"{prefix}{at}.")
    elif isinstance(plain, Mapping):
        for option in (kind, *get_args(kind)):
            if isinstance(option, type) and issubclass(option, Struct):
                yield from _absent_fields(plain, option, prefix)


def _absent_fields(plain: Mapping[str, Any], kind: Any, prefix: str) -> Iterator[tuple[str, str]]:
    config = kind.__struct_config__
    if config.tag_field and plain.get(config.tag_field) != config.tag:
        return
    for name, field_type in tree.field_types(kind).items():
        if name in plain:
            yield from _absent(plain[name], field_type, f"{prefix}{name}.")
        elif next(field.required for field in structs.fields(kind) if field.name == name):
            yield prefix + name, "lost"
        else:
            yield prefix + name, "setting" if kind.__module__ == Experiment.__module__ else "new"
