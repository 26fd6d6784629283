"""How collecting and learning grow with workers and with the batch: python -m benchmarks.scaling

It needs the `ray` extra.
"""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise
from statistics import median

import psutil

import royalelearn as rl
from royalelearn.rollout.collect import close_workers

POOLS = {
    "one worker": {"rollout.workers": 1},
    "two workers": {"rollout.workers": 2},
    "two workers on Ray": {"rollout.workers": 2, "rollout.executor": "ray"},
}


def default_with(changes):
    return rl.config.override(rl.config.profile(), changes)


def workers(rounds=9):
    """Each round, every pool plays the same 64 new battles. The first round warms them."""
    threads = {name: ThreadPoolExecutor(1) for name in POOLS}  # a thread keeps its own pool
    speeds = {name: [] for name in POOLS}
    for seed in range(1 + rounds):
        plan = rl.plan(rl.init(default_with({"rollout.battles": 64, "master_seed": seed})))
        digests = set()
        for name, changes in POOLS.items():
            began = time.perf_counter()
            batch = threads[name].submit(rl.collect, plan, default_with(changes)).result()
            seconds = time.perf_counter() - began
            speeds[name].append(sum(episode.steps for episode in batch.episodes) / seconds)
            digests.add(rl.digest(batch))
        assert len(digests) == 1
    for thread in threads.values():
        thread.submit(close_workers).result()
    for slower, faster in pairwise(POOLS):
        ratios = [a / b for a, b in zip(speeds[faster], speeds[slower], strict=True)][1:]
        print(
            f"{faster}, {median(speeds[faster][1:]):,.0f} env steps a second, over {slower}: "
            f"{median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}"
        )


def resident():
    me = psutil.Process()
    return sum(process.memory_info().rss for process in (me, *me.children()))


def batches(multiples=(1, 3, 10)):
    """Memory is the peak of all processes above what they held after some short battles."""
    usual = rl.init()

    def watched(function, *arguments):
        began, peak = time.perf_counter(), 0
        future = thread.submit(function, *arguments)
        while not wait([future], timeout=0.05).done:
            peak = max(peak, resident())
        return future.result(), time.perf_counter() - began, peak

    print("| Battles | `collect`, µs a row | `step`, µs a row | Their peaks, bytes a row |")
    with ThreadPoolExecutor(1) as thread:
        brief = rl.with_value(usual, "config.rollout.max_decisions", 100)
        watched(lambda: rl.step(brief, rl.collect(rl.plan(brief))))
        before = resident()
        for multiple in multiples:
            battles = multiple * usual.config.rollout.battles
            state = rl.init(default_with({"rollout.battles": battles}))
            batch, collecting, first = watched(rl.collect, rl.plan(state))
            _, stepping, second = watched(rl.step, state, batch)
            rows = len(batch.rows)
            print(
                f"| {battles} | {1e6 * collecting / rows:.0f} | {1e6 * stepping / rows:.0f} | "
                f"{(first - before) / rows:,.0f} and {(second - before) / rows:,.0f} |"
            )
        thread.submit(close_workers)


if __name__ == "__main__":
    batches()
    workers()
