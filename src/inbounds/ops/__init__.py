"""The operators. Each folder has a `function`, a `reference` and its `kernels`."""
