"""Small real runs, for the laws and the tests alike."""

import os
import shlex
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

from hypothesis import Phase, settings
from msgspec.structs import replace

import royalelearn as rl
from royalelearn.run.loop import Limits, train
from royalelearn.run.resume import resume
from royalelearn.run.start import start
from royalelearn.storage import formats, logs
from royalelearn.storage.migrations import FORMAT

ROOT = Path(__file__).parent.parent
INLINE = rl.config.override(rl.config.Config(), {"rollout.executor": "inline"}).runtime


def on_the_engine(examples):
    """Fewer examples and no shrinking, for laws that play battles. The deep profile scales it."""
    scaled = max(1, examples * settings().max_examples // 50)
    return settings(max_examples=scaled, phases=[Phase.explicit, Phase.generate])


def smoke(changes=None, **code):
    config = rl.config.override(
        rl.config.profile("smoke"), {"rollout.executor": "inline"} | (changes or {})
    )
    return replace(config, runtime=replace(config.runtime, code=rl.config.Code(**code)))


def play(state, runtime=INLINE):
    return rl.collect(rl.plan(state), runtime)


def advance(state, iterations=1, runtime=INLINE):
    for _ in range(iterations):
        state = rl.step(state, play(state, runtime))
    return state


@cache
def smoke_state(iteration):
    return advance(smoke_state(iteration - 1)) if iteration else rl.init(smoke())


@cache
def smoke_batch(iteration):
    return play(smoke_state(iteration))


class Notes(list):
    """An observer that remembers what it was told."""

    say = list.append

    def iteration(self, row, done):
        pass

    def __bool__(self):
        return True

    def __contains__(self, text):
        return any(text in line for line in self)


class At(Notes):
    """Does things after given iterations."""

    def __init__(self, actions):
        self.actions = actions

    def iteration(self, row, done):
        self.actions.get(row["run/iteration"], lambda: None)()


def run_new(path, iterations, changes=None, observer=None, **code):
    ready = None if changes or code.keys() & {"build_env", "opponents"} else smoke_state(0)
    with start(smoke(changes, **code), observer, path=path, state=ready) as run:
        train(run, Limits(iterations=iterations))
    return run.state


def run_on(path, iterations, changes=None, **options):
    with resume(path, changes, **options) as run:
        train(run, Limits(iterations=iterations))
    return run.state


def way_on(printed):
    """The words of the last command that was printed, after those that start royalelearn."""
    words = shlex.split(next(line for line in printed.splitlines()[::-1] if " resume " in line))
    return words[words.index("resume") :]


def rows(run, name=logs.METRICS):
    return [row for _, row in logs.backwards(run / name)][::-1]


def contents(folder):
    """Every file's bytes. The lock is not a part of a run."""
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def command(*words):
    return [sys.executable, "-m", "royalelearn", *map(str, words)]


def cli(*words, cwd, code=0, env=None):
    """Run a command in a process of its own, and return all that it printed."""
    done = subprocess.run(
        command(*words),
        cwd=cwd,
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        timeout=600,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def rewrite(folder, edit_tree=None, edit_manifest=None):
    """Edit a stored tree and make its manifest agree, as a stranger or another version could."""
    fields, plain = formats.read(folder)
    kind, fields["format_version"] = fields["kind"], FORMAT
    if edit_tree:
        edit_tree(plain)
    if edit_manifest:
        edit_manifest(fields)
    kept = {k: v for k, v in fields.items() if k not in ("files", "state_digest")}
    for name, data in formats.contents(plain, kind, kept).items():
        (folder / name).write_bytes(data)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found
