"""Project the time to a strength on more cores: python -m benchmarks.projection CORES...

Each run has the sizes that a machine with that many cores would give it, and is trained here. The
CPU time of every table and every update is then laid out on that many cores. The update is laid on
one core, so the threads that a large machine gives it are left out.
"""

import argparse
import tempfile
import time
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
from loky import cpu_count
from msgspec.structs import replace

import royalelearn as rl
from royalelearn.config import decks, sizing
from royalelearn.rollout.collect import executor
from royalelearn.run.loop import Limits, train
from royalelearn.run.start import start


def timed(function, item):
    began = time.process_time()
    return function(item), time.process_time() - began


class Recorder:
    """An executor and an observer in one, which notes CPU times and keeps some states."""

    failures = 0

    def __init__(self, workers, every):
        self.workers, self.every = workers, every
        self.tables, self.updates, self.clock, self.states = [], [], [], {}

    def watch(self, run):
        self.run, self.began, self.cpu = run, time.perf_counter(), time.process_time()

    def map(self, function, items):
        self.tables.append(seconds := [])
        results = self.workers.map(partial(timed, function), items)
        return (seconds.append(cpu) or result for result, cpu in results)

    def iteration(self, row, done):
        self.updates.append(time.process_time() - self.cpu)
        self.clock.append(time.perf_counter() - self.began)
        self.cpu = time.process_time()
        if row["run/cumulative_env_steps"] >= self.every * (len(self.states) + 1):
            self.states[len(self.updates) - 1] = self.run.state

    def say(self, text):
        pass


def lay_out(tables, updates, cores):
    """When each update would end, from the seconds of each iteration's tables and of its update.

    There is a worker for each core. The update has a core to itself, and the workers share the
    rest. An iteration's tables are handed out when the update two before it ends.
    """
    waiting, playing, ends, now = deque(), [], [], 0.0

    def hand_out(iteration):
        waiting.extend([iteration, cpu] for batch in tables[iteration:][:1] for cpu in batch)

    def play(free, longest):
        """Go on until a table ends, or for `longest`, and say how long that was."""
        while waiting and len(playing) < cores:
            playing.append(waiting.popleft())
        if not playing or not free:
            return longest
        speed = min(1, free / len(playing))
        span = min(longest, min(left for _, left in playing) / speed)
        for table in playing:
            table[1] -= span * speed
        playing[:] = [table for table in playing if table[1] > 1e-9]
        return span

    hand_out(0)
    for iteration, update in enumerate(updates):
        hand_out(iteration + 1)
        while any(table[0] == iteration for table in (*waiting, *playing)):
            now += play(cores, np.inf)
        ends.append(now + update)
        while now < ends[-1] - 1e-9:
            now += play(cores - 1, ends[-1] - now)
    return ends


def crossing(times, scores, wanted):
    """When the score first reaches `wanted`, between the two measurements around that."""
    for at, score in enumerate(scores):
        if score >= wanted:
            around = slice(max(0, at - 1), at + 1)
            return f"{np.interp(wanted, scores[around], times[around]):.0f} s"
    return "not reached"


def project(cores, options):
    changes = decks.of_flags(options.deck, None) | {"ppo.threads": 1}
    config = rl.config.override(rl.config.profile(), changes)
    recorder = Recorder(executor(config.runtime), options.every)
    runtime = replace(config.runtime, code=rl.config.Code(executor=recorder))
    config = rl.config.Config(experiment=sizing.resolved(config.experiment, cores), runtime=runtime)
    with (
        tempfile.TemporaryDirectory() as home,
        start(config, recorder, path=Path(home, "r")) as run,
    ):
        recorder.watch(run)
        train(run, Limits(timesteps=options.timesteps))
    ends = lay_out(recorder.tables, recorder.updates, cores)
    print(f"{cores} cores, projected: {run.state.counters.env_steps / ends[-1]:,.0f} env steps/s")
    if cores == cpu_count():
        print(f"  projected over real time: {ends[-1] / recorder.clock[-1]:.2f}")
    scores = []
    for at, state in recorder.states.items():
        scores.append(rl.evaluate(state, options.rival, options.games).score)
        print(f"  {ends[at]:6.0f} s {state.counters.env_steps:12,} env steps {scores[-1]:.2f}")
        if scores[-1] >= options.score:
            break
    times = [ends[at] for at in recorder.states]
    print(f"  {options.score} against {options.rival}: {crossing(times, scores, options.score)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cores", type=int, nargs="+")
    parser.add_argument("--deck")
    parser.add_argument("--rival", default="tactician", help="a script or a saved bot")
    parser.add_argument("--score", type=float, default=0.7)
    parser.add_argument("--timesteps", type=int, default=2_000_000)
    parser.add_argument("--every", type=int, default=150_000, help="env steps between matches")
    parser.add_argument("--games", type=int, default=60)
    arguments = parser.parse_args()
    for each in arguments.cores:
        project(each, arguments)
