"""Pure functions over the state tree, one module for each part. Start with `step`."""

from pkgutil import iter_modules

import lazy_loader

# Imported on first use: workers need `rng` and `fold`, and must not pay for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, [m.name for m in iter_modules(__path__)]
)
