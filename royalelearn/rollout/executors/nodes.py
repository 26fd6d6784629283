"""Starting Ray nodes that contact nothing but their own cluster."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ray._private import node, ray_constants
from ray._private.parameter import RayParams
from ray.exceptions import RayError

from royalelearn.errors import Refusal
from royalelearn.rollout.executors.process import ONE_THREAD

__all__ = ["PRIVATE_NODE", "is_loopback", "private", "started"]

PRIVATE_NODE: dict[str, Any] = {"include_dashboard": False, "num_gpus": 0, "resources": {"TPU": 0}}
"""For a node that we start. One that finds a TPU asks a cloud's metadata server about it."""


@contextmanager
def private(loopback: bool = True) -> Iterator[None]:
    """Nodes that start in here report to nobody, and with `loopback` listen and talk only there."""
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if loopback else "1",
        "RAY_USAGE_STATS_ENABLED": "0",
    }
    # With the dashboard and usage reports off, Ray still starts their process, and that asks the
    # metadata servers of three clouds where it is. No setting stops it, so it is not started.
    changes = [
        (ray_constants, "ENABLE_RAY_CLUSTER", not loopback),
        (node.Node, "start_api_server", lambda *_, **__: None),
    ]
    with ExitStack() as undo:
        for owner, name, value in changes:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        undo.callback(os.environ.update, dict(os.environ))
        undo.callback(os.environ.clear)
        os.environ.update(variables | ONE_THREAD)
        yield


def is_loopback(address: str) -> bool:
    """Whether a host, with or without a port, is only this machine."""
    return address.startswith(("127.", "localhost", "::1", "[::1]"))


@contextmanager
def started(ip: str, head: str | None, port: int, cpus: int | None) -> Iterator[Any]:
    """A node at `ip` that joins `head`, or else is a head that listens on `port`."""
    if not os.environ.get("RAY_AUTH_TOKEN"):
        raise Refusal(
            "Set the environment variable RAY_AUTH_TOKEN to one long secret, the same on every "
            "machine of the cluster."
        )
    where: dict[str, Any] = {"gcs_address": head} if head else {"gcs_server_port": port}
    # With port 0 the system picks free ones, so that a machine can hold several nodes.
    ports: dict[str, Any] = {"min_worker_port": 0, "max_worker_port": 0, "node_manager_port": 0}
    parameters = RayParams(node_ip_address=ip, num_cpus=cpus, **where, **ports, **PRIVATE_NODE)
    parameters.dashboard_agent_listen_port = None
    try:
        with private(is_loopback(ip)):
            running = node.Node(parameters, head=not head)
    except (OSError, RuntimeError, ValueError, RayError) as error:
        raise Refusal(f"Cannot start a Ray node at {ip}: {error}") from error
    try:
        yield running
    finally:
        running.kill_all_processes(check_alive=False, allow_graceful=True)
