"""The data that the parent and the child share. Nothing here imports torch."""
