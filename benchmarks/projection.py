"""Project the time to a strength on more cores: python -m benchmarks.projection CORES...

Each run has the sizes that a machine with that many cores would give it, and is trained here. The
runs take turns, so that a noisy machine slows them alike. The CPU time of every table and every
update is then laid out on that many cores. The update is laid on one core, so the threads that a
large machine gives it are left out.
"""

import argparse
import tempfile
import time
from collections import defaultdict, deque
from contextlib import ExitStack
from functools import partial
from math import ceil
from pathlib import Path

import numpy as np
from loky import cpu_count
from msgspec.structs import replace

import royalelearn as rl
from royalelearn.config import decks, sizing
from royalelearn.kernels.schedules import grown
from royalelearn.rollout.collect import executor
from royalelearn.run.loop import Limits, train
from royalelearn.run.start import start
from royalelearn.state import Counters

TURN_BATTLES = 192
FEW_GAMES, NEAR = 24, 0.15
"""A full match is played only if this many games come this near to the wanted score."""


def timed(function, item):
    began = time.process_time()
    return function(item), time.process_time() - began


class Trial:
    """One run. It is that run's executor and observer too, so as to note its CPU times."""

    failures = 0

    def __init__(self, experiment, folder, stack):
        runtime = rl.config.Runtime()
        self.workers, self.tables, self.updates = executor(runtime), [], []
        self.real_seconds, self.states, self.scores = 0.0, [], {}
        runtime = replace(runtime, code=rl.config.Code(executor=self))
        config = rl.config.Config(experiment=experiment, runtime=runtime)
        self.run = stack.enter_context(start(config, self, path=folder))

    def map(self, function, items):
        self.tables.append(seconds := [])
        results = self.workers.map(partial(timed, function), items)
        return (seconds.append(cpu) or result for result, cpu in results)

    def iteration(self, row, done):
        self.updates.append(time.process_time() - self.cpu)
        self.cpu = time.process_time()

    def say(self, text):
        pass

    def take_turn(self):
        state, began, self.cpu = self.run.state, time.perf_counter(), time.process_time()
        iterations = ceil(TURN_BATTLES / state.config.rollout.battles)
        train(self.run, Limits(iterations=state.counters.iteration + iterations))
        self.real_seconds += time.perf_counter() - began

    def reaches(self, options):
        """Keep the state. If it has the wanted score, go back to the last one that has not."""
        self.states.append(self.run.state)
        if self.run.state.counters.battles < options.first:
            return False
        newest, few = len(self.states) - 1, min(FEW_GAMES, options.games)
        if rl.evaluate(self.run.state, options.rival, few, seed=1).score < options.score - NEAR:
            return False
        for at in range(newest, -1, -1):
            if at not in self.scores:
                self.scores[at] = rl.evaluate(self.states[at], options.rival, options.games).score
            if self.scores[at] < options.score:
                break
        return self.scores[newest] >= options.score

    def report(self, cores, options):
        ends, times = lay_out(self.tables, self.updates, cores), []
        speed = self.run.state.counters.env_steps / ends[-1]
        print(f"{cores} cores, projected: {speed:,.0f} env steps/s")
        if cores == cpu_count():
            print(f"  projected over real time: {ends[-1] / self.real_seconds:.2f}")
        for at, score in sorted(self.scores.items()):
            counters = self.states[at].counters
            times.append(ends[counters.iteration - 1])
            print(f"  {times[-1]:6.0f} s {counters.env_steps:12,} env steps {score:.2f}")
        scores = [self.scores[at] for at in sorted(self.scores)]
        reached = crossing(times, scores, options.score)
        print(f"  {options.score} against {options.rival}: {reached}", flush=True)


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


def sizings(options):
    """The machines' cores, by experiment. Those that would play the same battles share a run."""
    changes = decks.of_flags(options.deck, None) | {"ppo.threads": 1, "master_seed": options.seed}
    config, found = rl.config.override(rl.config.profile(), changes), defaultdict(list)
    for cores in options.cores:
        sized = sizing.resolved(config.experiment, cores)
        if grown(sized, Counters(battles=options.most)).rollout.battles == sized.rollout.battles:
            sized = replace(sized, rollout=replace(sized.rollout, growth=1))
        found[sized].append(cores)
    return found


def project(options):
    with tempfile.TemporaryDirectory() as home, ExitStack() as stack:
        trials = {
            Trial(experiment, Path(home, str(cores[0])), stack): cores
            for experiment, cores in sizings(options).items()
        }
        while trials:
            for trial in list(trials):
                trial.take_turn()
                battles = trial.run.state.counters.battles
                is_due = battles >= options.every * (len(trial.states) + 1)
                if (is_due and trial.reaches(options)) or battles >= options.most:
                    for cores in trials.pop(trial):
                        trial.report(cores, options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cores", type=int, nargs="+")
    parser.add_argument("--deck")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rival", default="tactician", help="a script or a saved bot")
    parser.add_argument("--score", type=float, default=0.7)
    parser.add_argument("--games", type=int, default=96)
    parser.add_argument("--first", type=int, default=0, help="battles before the first match")
    parser.add_argument("--every", type=int, default=960, help="battles between matches")
    parser.add_argument("--most", type=int, default=20_000, help="battles at which a run gives up")
    project(parser.parse_args())
