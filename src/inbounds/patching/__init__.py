"""Route upstream's entry points to this package."""
