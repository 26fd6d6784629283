"""Training in a run folder: starting, resuming, the loop, and the ways to watch and stop it."""
