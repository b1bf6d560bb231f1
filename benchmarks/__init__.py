"""Each operator beside the library it replaces. Run it with `make bench`."""
