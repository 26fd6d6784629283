"""`compare`: settings against each other, over several seeds."""
