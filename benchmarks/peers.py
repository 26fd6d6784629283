"""Env steps a second beside other trainers, one after another.

pip install sb3-contrib
pip install --no-deps --target PEER royalelearn==0.5.20
python -m benchmarks.peers PEER
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

# Each warms up, and then prints its env steps and seconds. All face a random opponent or play
# themselves as their defaults have it; against an opponent, a timestep is an env step.
OURS = """
from royalelearn.config import profile
from royalelearn.run.loop import Limits, train
from royalelearn.run.start import start
with start(profile()) as run:
    train(run, Limits(iterations=1))
    first, began = run.state.counters.env_steps, time.perf_counter()
    train(run, Limits(iterations=16))
    print(run.state.counters.env_steps - first, time.perf_counter() - began)
"""
LEARNER = """
from royalelearn import Learner
def build_env():
    return royalegym.make_env()
def learn(folder, steps):
    began = time.perf_counter()
    learner = Learner(build_env, save_dir=folder, threads=os.cpu_count(), **{keywords})
    learner.learn(steps)
    return learner, time.perf_counter() - began
"""
PUBLISHED = f"""{LEARNER}
if __name__ == "__main__":  # the difference between two runs leaves start-up out
    seconds = [learn(*run)[1] for run in [("warm", 1024), ("short", 1024), ("long", 3072)]]
    print(2048, seconds[2] - seconds[1])
"""
OUR_LEARNER = f"""{LEARNER}
first = learn("run", 1)[0].state.counters.env_steps
learner, seconds = learn("run", first + 10_000)
print(learner.state.counters.env_steps - first, seconds)
"""
RESIDUAL = {
    "trunk_channels": 64,
    "trunk_blocks": 4,
    "ppo_epochs": 3,
    "n_envs": 8,
    "opponent": "random",
    "device": "cpu",
}
MASKABLE_PPO = """
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import DummyVecEnv
def build_env():
    decks = [royalegym.STARTER_DECK] * 2
    return royalegym.ClashGymEnv(
        opponent=royalegym.RandomLegalOpponent(),
        engine=royalegym.RustEngine(),
        state_mutator=royalegym.DefaultStateMutator(decks=decks),
    )
model = MaskablePPO("MultiInputPolicy", DummyVecEnv([build_env] * 8), n_steps=256, device="cpu")
model.learn(2048)
began = time.perf_counter()
model.learn(4096)
print(4096, time.perf_counter() - began)
"""


def speed(program, path=None):
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder) / "trainer.py"
        script.write_text(f"import os, time, royalegym\n{program}")
        environment = os.environ | ({"PYTHONPATH": path} if path else {})
        printed = subprocess.check_output(
            [sys.executable, script], cwd=folder, env=environment, text=True
        )
    steps, seconds = map(float, printed.splitlines()[-1].split())
    return steps / seconds


def beside(ours, name, theirs):
    print(f"{name} {theirs:,.0f}: ours, {ours:,.0f}, is {ours / theirs:.1f} times that", flush=True)


if __name__ == "__main__":
    ours, peer = speed(OURS), str(Path(sys.argv[1]).resolve())
    beside(ours, "royalelearn 0.5.20", speed(PUBLISHED.format(keywords={}), peer))
    beside(ours, "MaskablePPO", speed(MASKABLE_PPO))
    every_row = {"settings": {"ppo.sure_wait_share": 1}}  # so that an epoch means the same
    ours = speed(OUR_LEARNER.format(keywords=RESIDUAL | every_row))
    beside(ours, "0.5.20, residual 64 by 4", speed(PUBLISHED.format(keywords=RESIDUAL), peer))
