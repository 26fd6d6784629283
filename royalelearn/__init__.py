"""Train Clash Royale bots by self-play PPO.

state = royalelearn.init(royalelearn.config.profile("default"))
while True:
    state = royalelearn.step(state, royalelearn.collect(royalelearn.plan(state)))
"""

import lazy_loader

__version__ = "1.1.0"

# The names in `__init__.pyi` are imported on first use, so that only what needs torch waits for it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
