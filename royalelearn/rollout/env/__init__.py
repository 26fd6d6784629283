"""The env: building it, telling what it does, and replaying battles on it."""
