"""The profiles: named starting points for a config."""

from typing import Any

from royalelearn.config.keys import override
from royalelearn.config.rules import SMOKE_NET
from royalelearn.config.runtime import Config
from royalelearn.errors import Refusal, nearest

__all__ = ["PROFILES", "profile"]

_ANY_MACHINE = {"device": "auto"}
"""The sizes fit themselves to the cores, and no other network is known to learn more a minute."""

PROFILES: dict[str, dict[str, Any]] = {
    "default": {},
    "smoke": {
        "net": SMOKE_NET,
        "rollout": {"battles": 4, "table_size": 2, "overlap": False, "max_decisions": 60},
        "ppo": {"batch_size": 128, "threads": 1},
        "warm_start": {"imitation": 0},
        "ladder": {
            "candidate_every_env_steps": 1000,
            "floor_admit_every_env_steps": 2000,
            "pool_size": 3,
            "evaluation_share": 0.5,
            "gate": {"max_pairs": 2, "anchor_pairs": 1, "pool_pairs": 1},
        },
    },
    "laptop": _ANY_MACHINE,
    "workstation": _ANY_MACHINE,
    "many_core": _ANY_MACHINE,
}


def profile(name: str = "default") -> Config:
    """The config of a named profile."""
    if name not in PROFILES:
        raise Refusal(f"There is no profile {name!r}{nearest(name, PROFILES)}")
    return override(Config(), PROFILES[name])
