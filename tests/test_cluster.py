"""Real Ray clusters, on loopback."""

import ipaddress
import os
import platform
import re
import shlex
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from unittest.mock import patch

import psutil
import pytest

import royalelearn as rl
from royalelearn.rollout.collect import close_workers
from tests.support import (
    ROOT,
    Notes,
    advance,
    cli,
    command,
    play,
    rows,
    run_new,
    smoke,
    smoke_batch,
    smoke_state,
    wait_for,
)

ray = pytest.importorskip("ray")
cluster = pytest.importorskip("royalelearn.rollout.executors.nodes")
cluster_utils = pytest.importorskip("ray.cluster_utils")

pytestmark = pytest.mark.slow
RAY = {"rollout.executor": "ray"}


@pytest.fixture(autouse=True)
def leave_ray(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "for tests only")  # or Ray writes one into the home folder
    yield
    close_workers()
    ray.shutdown()


@pytest.fixture
def nodes():
    """A head with no CPU to give. `add` starts a node with one."""
    if sys.platform != "linux":
        pytest.skip("Ray supports several nodes on Linux only")
    with cluster.private():
        started = cluster_utils.Cluster(
            initialize_head=True, head_node_args={"num_cpus": 0, **cluster.PRIVATE_NODE}
        )

        def add(**variables):
            with patch.dict(os.environ, variables):
                return started.add_node(num_cpus=1, **cluster.PRIVATE_NODE)

        started.add, started.settings = add, RAY | {"rollout.ray_address": started.address}
        yield started
        close_workers()
        ray.shutdown()
        started.shutdown()


def assert_on_loopback(processes):
    ends, commands = [], []
    for each in processes:
        with suppress(psutil.NoSuchProcess):  # a worker may be on its way out
            ends += [end for link in each.net_connections() for end in link[3:5] if end]
            commands += each.cmdline()
    addresses = [ipaddress.ip_address(end.ip) for end in ends]
    assert addresses and all((getattr(a, "ipv4_mapped", None) or a).is_loopback for a in addresses)
    assert commands and "dashboard.py" not in " ".join(commands)


def test_a_cluster_that_we_start_stays_on_loopback_and_gives_the_inline_digest(tmp_path):
    others = set(psutil.Process().children(recursive=True))
    for overlap in (False, True):
        settings = {"rollout.overlap": overlap, "rollout.workers": 2}
        inline = advance(rl.init(smoke(settings)), 5)
        assert not rl.diff(run_new(tmp_path / str(overlap), 5, settings | RAY), inline)

    assert_on_loopback(set(psutil.Process().children(recursive=True)) - others)

    run = str(tmp_path / "True")
    on_ray, inline = (
        rl.evaluate(run, "push", 12, settings=changes).games
        for changes in (RAY | {"rollout.workers": 2}, {"rollout.executor": "inline"})
    )
    assert on_ray == inline


def test_the_documented_recipe_works_on_a_fresh_machine(tmp_path, monkeypatch):
    page = (ROOT / "docs/scaling.md").read_text(encoding="utf-8")
    (recipe,) = re.findall(r"```text\n(royalelearn node.*?)```", page, re.S)
    recipe = re.sub("HEAD|OTHER", "127.0.0.1", recipe)
    *starts, train = (shlex.split(line, comments=True)[1:] for line in recipe.splitlines())
    fresh = {"HOME": str(tmp_path), "PYTHONUNBUFFERED": "1"}
    with ExitStack() as running:
        for words in starts:
            process = subprocess.Popen(
                command(*words), stdout=subprocess.PIPE, text=True, env=os.environ | fresh
            )
            running.enter_context(process)
            running.callback(process.terminate)
            assert "is up" in process.stdout.readline()
        short = "--profile=smoke", "--set=rollout.battles=4", "--until-iterations=2"
        cli(*train, *short, cwd=tmp_path, env=fresh)
        started = psutil.Process().children(recursive=True)
        assert_on_loopback(started)
    (run,) = (tmp_path / "runs").iterdir()
    assert rows(run)[-1]["run/state_digest"] == rl.digest(smoke_state(2))
    wait_for(lambda: not any(map(is_alive, started)))
    monkeypatch.delenv("RAY_AUTH_TOKEN")
    assert "RAY_AUTH_TOKEN" in cli(*starts[0], cwd=tmp_path, code=2, env=fresh)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE and "ray" in " ".join(process.cmdline())


USERS_REWARD = """
import os, pathlib, time
import royalegym
from my_helper import PAY

class Mine(royalegym.RewardFunction):
    def reset(self, state):
        trap = pathlib.Path(os.environ.get("TRAP", "no such file"))
        if trap.exists():
            trap.unlink()
            time.sleep(600)

    def get_reward(self, team, prev, state, results):
        return PAY * len(results)
"""


@pytest.mark.parametrize("overlap", [False, True])
def test_a_run_with_the_users_code_loses_a_node_and_gains_one_and_keeps_its_digest(
    nodes, tmp_path, monkeypatch, overlap
):
    trap, code = tmp_path / "trap", tmp_path / "code"
    first, doomed = nodes.add(), nodes.add(TRAP=str(trap))
    code.mkdir()
    (code / "my_reward.py").write_text(USERS_REWARD)
    (code / "my_helper.py").write_text("PAY = 0.1")
    monkeypatch.syspath_prepend(code)
    settings = {"env.reward_fn": {"name": "my_reward:Mine"}, "rollout.overlap": overlap}

    def strike():
        trap.touch()
        wait_for(lambda: not trap.exists())  # a table is now half played on that node
        nodes.remove_node(doomed, allow_graceful=False)

    class Saboteur(Notes):
        def iteration(self, row, done):
            if row["run/iteration"] == 2:
                striker.start()
            if row["run/iteration"] == 9:  # from here on, only a node that joined late can play
                striker.join()
                nodes.add()
                nodes.remove_node(first)

    striker = threading.Thread(target=strike)
    state = run_new(tmp_path / "run", 12, settings | nodes.settings, Saboteur())
    # Until Ray notices that a node has gone, it may put a new worker there, which is lost too.
    assert sum(row["health/worker_failures"] for row in rows(tmp_path / "run")) >= 2
    assert not rl.diff(state, advance(rl.init(smoke(settings)), 12))


def test_a_node_with_other_versions_is_refused_by_name(nodes, tmp_path):
    (tmp_path / "royalesim-0.0.1.dist-info").mkdir()
    (tmp_path / "royalesim-0.0.1.dist-info/METADATA").write_text(
        "Name: royalesim\nVersion: 0.0.1\n"
    )
    odd = nodes.add(PYTHONPATH=str(tmp_path))
    runtime, why = smoke(nodes.settings).runtime, rf"(?s){odd.node_id[:8]}.*royalesim is 0\.0\.1"
    with pytest.raises(rl.Refusal, match=why):
        play(smoke_state(0), runtime)
    nodes.add()
    with pytest.warns(match=why):
        assert [play(smoke_state(n), runtime) for n in range(4)] == list(map(smoke_batch, range(4)))


def test_no_thread_is_left_inside_ray_once_the_workers_are_closed(nodes):
    nodes.add()
    play(smoke_state(0), smoke(nodes.settings).runtime)
    tending = [each for each in threading.enumerate() if "_supervise" in each.name]
    close_workers()
    assert tending and not any(each.is_alive() for each in tending)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 kernel of OpenBLAS")
def test_a_node_whose_processor_gives_other_bits_is_reported(nodes, tmp_path):
    odd = nodes.add(OPENBLAS_CORETYPE="Nehalem")
    with pytest.warns(match=f"{odd.node_id[:8]}.* gives other bits"):
        run_new(tmp_path, 1, nodes.settings)
    assert rows(tmp_path)[0]["health/platform_changed"]
