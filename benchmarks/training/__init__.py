"""Whole networks, unedited, with and without the switch."""
