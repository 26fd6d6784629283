"""Env steps a second beside other trainers, each with its defaults, one after another.

pip install sb3-contrib
pip install --no-deps --target PEER royalelearn==0.5.20
python -m benchmarks.peers PEER
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

# Each warms up, and then prints its env steps and seconds. All three face a random opponent or
# play themselves as their defaults have it; against an opponent, a timestep is an env step.
OURS = """
import royalelearn as rl
state = rl.init()
advance = lambda state: rl.step(state, rl.collect(rl.plan(state)))
state = first = advance(state)
began = time.perf_counter()
for _ in range(10):
    state = advance(state)
print(state.counters.env_steps - first.counters.env_steps, time.perf_counter() - began)
"""
PUBLISHED = """
from royalelearn import Learner
def build_env():
    return royalegym.make_env()
if __name__ == "__main__":
    seconds = []
    for at, steps in enumerate([1024, 1024, 3072]):  # the difference leaves start-up out
        began = time.perf_counter()
        Learner(build_env, save_dir=f"run{at}", threads=os.cpu_count()).learn(steps)
        seconds.append(time.perf_counter() - began)
    print(2048, seconds[2] - seconds[1])
"""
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


def speed(program, **environment):
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder) / "trainer.py"
        script.write_text(f"import os, time, royalegym\n{program}")
        printed = subprocess.check_output(
            [sys.executable, script], cwd=folder, env=os.environ | environment, text=True
        )
    steps, seconds = map(float, printed.splitlines()[-1].split())
    return steps / seconds


if __name__ == "__main__":
    ours, peer = speed(OURS), str(Path(sys.argv[1]).resolve())
    print(f"royalelearn {ours:,.0f}")
    for name, theirs in (
        ("royalelearn 0.5.20", speed(PUBLISHED, PYTHONPATH=peer)),
        ("MaskablePPO", speed(MASKABLE_PPO)),
    ):
        print(f"{name} {theirs:,.0f}: ours is {ours / theirs:.1f} times that")
