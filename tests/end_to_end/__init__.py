"""A package, so that its service stops when its tests end."""
