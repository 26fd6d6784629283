"""Networks as pure functions: (weights, observations) -> action distribution and value."""
