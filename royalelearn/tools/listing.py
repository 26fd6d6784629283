"""A match's results as JSON, from which any of its games can be played again."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from royalelearn.batch import Episode
from royalelearn.config import keys
from royalelearn.config.experiment import EnvConfig
from royalelearn.errors import Refusal
from royalelearn.rollout.env import building, fingerprint
from royalelearn.storage import checkpoint, files, logs, trust
from royalelearn.storage.trust import Imports
from royalelearn.tools.evaluation import Result, Score
from royalelearn.tools.matches import Match
from royalelearn.tree import FrozenMap, sha256

__all__ = ["as_json", "keep_losses", "listed_game"]

_MAX_BYTES = 2**30


def as_json(result: Result) -> dict[str, Any]:
    """The scores, every game with its seed and plays, and the env to replay them on."""
    scores, match = np.array([game.score for game in result.games]), result.match
    is_blue = np.array([game.seat == 0 for game in result.games])

    def table(by: dict[str, Score]) -> dict[str, Any]:
        return {name: score._asdict() for name, score in by.items()}

    return {
        **{
            name: getattr(result, name)
            for name in ("a", "b", "score", "low", "high", "looked_ahead")
        },
        "games": len(scores),
        **{
            name: int((scores == n).sum())
            for name, n in (("wins", 1), ("draws", 0.5), ("losses", 0))
        },
        "as_blue": float(scores[is_blue].mean()),
        "as_red": float(scores[~is_blue].mean()),
        "by_deck": table(result.by_deck),
        "by_own_deck": table(result.by_own_deck),
        "env": keys.plain(match.config.experiment.env),
        "guests": keys.plain(match.parsers),
        "played": [
            game._asdict() | {"episode": structs.asdict(game.episode)} for game in result.games
        ],
    }


def keep_losses(result: Result) -> Path:
    """Write a match's lost games to a file in this folder, which is named by what it holds."""
    listed = as_json(result)
    data = logs.lines(
        [listed | {"played": [game for game in listed["played"] if not game["score"]]}]
    )
    path = Path(f"losses-{sha256(data)[:8]}.json")
    with files.writing(path):
        if not path.exists():
            files.replace(path, data)
    return path


def listed_game(path: Path, ordinal: int, imports: Imports) -> tuple[Match, Episode]:
    """One game of what `eval --json` printed, and the env that it was played in."""
    try:
        whole = json.loads(files.read(path, _MAX_BYTES))
        listed: Sequence[Any] = whole.get("matches", [whole])
        found = [
            (match["env"], match["guests"], game["episode"])
            for match in listed
            for game in match["played"]
            if game["episode"]["battle"]["ordinal"] == ordinal
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise Refusal(f"{path} is not what `eval --json` prints: {error}") from None
    if not found:
        raise Refusal(f"{path} has no game {ordinal}. They are numbered from 0.")
    (env, guests, row), *_ = found
    trust.refuse_unnamed([env, guests], imports, path)
    config = keys.stored({"env": env}, path)
    built = building.make_env(config.experiment.env, engine=building.spare_engine())
    theirs = checkpoint.typed(guests, FrozenMap[EnvConfig], path)
    return Match(config, fingerprint.describe(built), (), theirs), logs.episode(row, path)
