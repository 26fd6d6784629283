"""Whatever happens to a run's folder, it ends at the straight run's digest and rows."""

import errno
import os
import shutil
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import royalelearn as rl
from royalelearn.run.loop import Limits, train
from royalelearn.run.resume import resume
from royalelearn.storage import folders, formats, logs
from tests.support import advance, contents, on_the_engine, rows, run_new, run_on, smoke_state


class Killed(BaseException):
    pass


@contextmanager
def failing(after, error):
    """From the `after`-th file operation on, each one fails, a write having got half way."""
    calls, reached = count(), []

    def guard(operation):
        def guarded(*args, **kwargs):
            if next(calls) < after:
                return operation(*args, **kwargs)
            if not reached and operation.__name__ in ("write_bytes", "append"):
                path, data = args[0], args[1] if isinstance(args[1], bytes) else logs.lines(args[1])
                with (
                    suppress(OSError),
                    path.open("ab" if operation.__name__ == "append" else "wb") as file,
                ):
                    file.write(data[: len(data) // 2])
            reached.append(operation.__name__)
            raise error

        return guarded

    with pytest.MonkeyPatch.context() as patch:
        for owner, names in (
            (Path, "write_bytes replace mkdir"),
            (os, "fsync rmdir"),
            (logs, "append"),
        ):
            for name in names.split():
                patch.setattr(owner, name, guard(getattr(owner, name)))
        yield reached


@cache
def straight(epochs):
    """The state of a run whose iterations had these numbers of epochs."""
    if not epochs:
        return smoke_state(0)
    return advance(rl.with_value(straight(epochs[:-1]), "config.ppo.epochs", epochs[-1]))


class Folder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp())
        self.run, self.ever_written = self.home / "run", set()
        run_new(self.run, 0)

    def epochs(self):
        """What each iteration was set to, by the run's own record of changes."""
        changes = {row["iteration"]: row["changed"] for row in rows(self.run, logs.CHANGES)}
        epochs = [smoke_state(0).config.ppo.epochs]
        for iteration in range(1, len(rows(self.run)) + 1):
            epochs.append(changes.get(iteration, {}).get("ppo.epochs", [0, epochs[-1]])[1])
        return tuple(epochs[1:])

    @rule(
        more=st.integers(0, 2),
        changes=st.fixed_dictionaries(
            {},
            optional={
                "ppo.epochs": st.integers(1, 3),
                "checkpoint.keep": st.integers(1, 3),
                "checkpoint.every_env_steps": st.sampled_from([0, 1]),
                "checkpoint.every_seconds": st.just(1e-6),
            },
        ),
    )
    def train_amend_save_and_prune(self, more, changes):
        state = run_on(self.run, rl.load(self.run).counters.iteration + more, changes)
        assert not more or state.config.ppo.epochs == changes.get(
            "ppo.epochs", state.config.ppo.epochs
        )

    @rule(
        after=st.integers(0, 40), error=st.sampled_from([Killed(), OSError(errno.ENOSPC, "full")])
    )
    def crash(self, after, error):
        with suppress(Killed, rl.Refusal), failing(after, error):
            run_on(self.run, rl.load(self.run).counters.iteration + 2)

    @precondition(lambda self: len(folders.checkpoints(self.run)) > 1)
    @rule(data=st.data(), killed_after=st.integers(0, 30))
    def rewind(self, data, killed_after):
        older = data.draw(st.sampled_from(folders.checkpoints(self.run)[:-1]))
        with suppress(Killed), failing(killed_after, Killed()):
            run_on(older, 0)

    @rule()
    def move(self):
        self.run = self.run.rename(self.run.with_name(f"{self.run.name}-moved"))

    @rule()
    def lose_the_index_and_gain_stray_files(self):
        (self.run / "checkpoints/index.json").unlink(missing_ok=True)
        (self.run / "checkpoints/notes.txt").write_text("mine")
        (folders.checkpoints(self.run)[-1] / "Thumbs.db").write_text("")

    @invariant()
    def every_checkpoint_is_sound_and_no_row_is_lost(self):
        assert all(formats.verify(checkpoint) for checkpoint in folders.checkpoints(self.run))
        found = {
            row["run/state_digest"]
            for log in self.run.rglob(logs.METRICS)
            for row in rows(log.parent)
        }
        assert found >= self.ever_written
        self.ever_written = found

    def teardown(self):
        state = run_on(self.run, rl.load(self.run).counters.iteration + 1)
        epochs, written = self.epochs(), (self.run / logs.METRICS).read_bytes()
        expected = [straight(epochs[:at]) for at in range(1, len(epochs) + 1)]
        assert [row["run/state_digest"] for row in rows(self.run)] == list(map(rl.digest, expected))
        assert state == expected[-1] == rl.load(self.run)
        assert written.count(b"\n") == len(expected) and written.endswith(b"\n")
        ordinals = [row["battle"]["ordinal"] for row in rows(self.run, logs.EPISODES)]
        assert ordinals == list(range(state.counters.battles))
        assert not list(self.run.glob("checkpoints/*.partial"))
        shutil.rmtree(self.home)


TestFolder = Folder.TestCase
TestFolder.settings = settings(on_the_engine(4), stateful_step_count=8)


@pytest.mark.slow
@pytest.mark.parametrize("error", [Killed(), OSError(errno.ENOSPC, "No space left on device")])
def test_failing_each_file_operation_of_a_save_in_turn_loses_nothing(tmp_path, error):
    """Iteration 5 freezes a candidate, and its save prunes a checkpoint."""
    pruning = {"checkpoint.keep": 1}
    run_new(tmp_path / "before", 4, pruning)
    run_new(tmp_path / "straight", 6, pruning)
    for after in count():
        folder = shutil.copytree(tmp_path / "before", tmp_path / str(after))
        with resume(folder) as run, failing(after, error) as reached:
            try:
                train(run, Limits(iterations=5))
            except rl.Refusal as refusal:
                assert "No space left on device" in str(refusal)
            except Killed:
                pass
        assert rl.load(folder) in (smoke_state(4), smoke_state(5))
        run_on(folder, 6)
        assert logs.comparable(folder) == logs.comparable(tmp_path / "straight")
        for part in ("checkpoints", "snapshots"):
            assert contents(folder / part) == contents(tmp_path / "straight" / part)
        if not reached:
            break
    assert after > 30
