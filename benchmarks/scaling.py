"""How collecting and learning grow with workers and with the batch: python -m benchmarks.scaling

It needs the `ray` extra.
"""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from statistics import median

import psutil
import ray

import royalelearn as rl
from royalelearn.rollout.collect import close_workers

CREWS = {
    "one worker": {"rollout.workers": 1},
    "two workers": {"rollout.workers": 2},
    "two workers on Ray": {"rollout.workers": 2, "rollout.executor": "ray"},
}


def default_with(changes):
    return rl.config.override(rl.config.profile(), changes)


def workers(rounds=3):
    """The same 96 battles on each crew in turn, once other battles have warmed it."""
    warming = rl.plan(rl.init(default_with({"rollout.battles": 32, "master_seed": 1})))
    plan = rl.plan(rl.init(default_with({"rollout.battles": 96})))
    speeds, digests = {name: [] for name in CREWS}, set()
    for _ in range(rounds):
        for name, changes in CREWS.items():
            config = default_with(changes)
            rl.collect(warming, config)
            began = time.perf_counter()
            batch = rl.collect(plan, config)
            seconds = time.perf_counter() - began
            speeds[name].append(sum(episode.steps for episode in batch.episodes) / seconds)
            digests.add(rl.digest(batch))
            close_workers()
            ray.shutdown()
    assert len(digests) == 1
    for name, each in speeds.items():
        print(f"{name}: {median(each):,.0f} env steps a second, of {[round(s) for s in each]}")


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
