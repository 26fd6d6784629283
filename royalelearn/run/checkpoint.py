"""A state as a folder, and back."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

import msgspec
from msgspec import Struct, structs

from royalelearn import tree
from royalelearn.config import keys
from royalelearn.config.runtime import Config, Runtime
from royalelearn.errors import Refusal, refuse_if
from royalelearn.kernels.init import init
from royalelearn.nets.policy import misfits
from royalelearn.run import folders, identity, sealed, trust
from royalelearn.run.provenance import Origin
from royalelearn.state import Learner, State

__all__ = [
    "Manifest",
    "Opened",
    "contents",
    "load",
    "open_checkpoint",
    "save",
    "senseless",
    "typed",
]


class Manifest(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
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
    state: State
    manifest: Manifest
    afresh: tuple[str, ...]
    """The parts that were missing, and start again."""


def contents(
    state: State, runtime: Runtime, origin: Origin, rotates: bool = False
) -> dict[str, bytes]:
    fields = {
        "run_id": identity.run_id(state),
        "identity": identity.identity(state),
        "config": keys.nested(Config(experiment=state.config, runtime=runtime)),
        "iteration": state.counters.iteration,
        "cumulative_env_steps": state.counters.env_steps,
        "rotates": rotates,
        "origin": structs.asdict(origin),
    }
    return sealed.contents(state, "checkpoint", fields)


def save(state: State, folder: folders.Where) -> None:
    """Write `state` as a checkpoint. An earlier checkpoint in that folder is replaced."""
    folders.refuse_foreign(Path(folder))
    sealed.overwrite(Path(folder), contents(state, Runtime(), Origin()))


def load(folder: folders.Where, imports: Collection[str] = ()) -> State:
    """The state of a checkpoint, or of a run's newest. `imports` names the modules it may use."""
    return open_checkpoint(folders.locate(folder), imports).state


def typed[T](plain: Any, kind: type[T], source: object) -> T:
    try:
        return tree.build(plain, kind)
    except msgspec.ValidationError as error:
        raise Refusal(
            f"{source} holds something that this royalelearn does not know: {error}"
        ) from None


def open_checkpoint(folder: Path, imports: Collection[str], strict: bool = True) -> Opened:
    fields, plain = sealed.read(folder)
    if fields.get("kind") != "checkpoint":
        raise Refusal(f"{folder} holds a bot, not a checkpoint. Open it with load_bot.")
    manifest, source = typed(fields, Manifest, folder / sealed.MANIFEST), folder / sealed.TREE
    kinds = {field.name: field.type for field in structs.fields(State)}
    refuse_if(
        sorted(set(plain) - set(kinds)), f"{source} has fields that this royalelearn does not know"
    )
    parts, missing = {}, list(_missing(plain, State, ""))
    for name in kinds.keys() - {path.split(".")[0] for path in missing}:
        parts[name] = typed(plain[name], kinds[name], f"{source}, in {name},")
    if strict or not {"config", "layout", "counters"} <= set(parts):
        way_on = (
            "With checkpoint.strict_load = false such a part starts afresh, unless it is the "
            "config, the layout or the counters."
        )
        refuse_if(missing, f"{source} lacks parts of the state", way_on)
    parts["config"] = keys.check(parts["config"])
    trust.refuse_unnamed(parts["config"], imports, folder)
    with senseless(source):
        fresh = init(parts["config"], parts["layout"])
    if problems := _learner_misfits(parts.get("learner", fresh.learner), fresh.learner):
        if strict:
            refuse_if(problems, f"{source} lacks parts of the learner, or they do not fit")
        del parts["learner"]
    state = structs.replace(fresh, **parts)
    trust.refuse_unnamed(state, imports, folder)
    return Opened(state, manifest, tuple(name for name in kinds if name not in parts))


def _missing(plain: Any, kind: Any, prefix: str) -> Iterator[str]:
    """A default must not stand in unnoticed for a field that was lost."""
    if get_origin(kind) is tree.FrozenMap and isinstance(plain, Mapping):
        for name, item in plain.items():
            yield from _missing(item, get_args(kind)[0], f"{prefix}{name}.")
        return
    for option in (kind, *get_args(kind)):
        if isinstance(option, type) and issubclass(option, Struct) and isinstance(plain, Mapping):
            config = option.__struct_config__
            if config.tag_field and plain.get(config.tag_field) != config.tag:
                continue
            for field in structs.fields(option):
                if field.name in plain:
                    yield from _missing(plain[field.name], field.type, f"{prefix}{field.name}.")
                else:
                    yield prefix + field.name
    if get_origin(kind) is tuple and isinstance(plain, list) and get_args(kind)[-1] is ...:
        for at, item in enumerate(plain):
            yield from _missing(item, get_args(kind)[0], f"{prefix}{at}.")


def _learner_misfits(learner: Learner, fresh: Learner) -> list[str]:
    held = {
        "weights": learner.weights,
        "adam.mean": learner.adam.mean,
        "adam.square": learner.adam.square,
    }
    return [
        f"learner.{name}.{problem}"
        for name, arrays in held.items()
        for problem in misfits(arrays, fresh.weights)
    ]


@contextmanager
def senseless(source: Path) -> Iterator[None]:
    """For the first use of stored values that have the right types but may not go together."""
    try:
        yield
    except Refusal:
        raise
    except (LookupError, ValueError, TypeError, ArithmeticError, RuntimeError) as error:
        raise Refusal(f"{source} describes a network that cannot be built: {error!r}") from error
