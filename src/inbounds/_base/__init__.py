"""Errors, import hooks and child processes. Everything here needs only the standard library."""
