"""Playing battles. This is the only layer that imports royalegym."""
