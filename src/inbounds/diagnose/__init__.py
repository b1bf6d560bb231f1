"""Tools for finding the offending tensor. They know nothing about any operator."""

from inbounds.diagnose.guard import GuardUnavailable, guard_pages
from inbounds.diagnose.isolation import Kind, Outcome, isolate
from inbounds.diagnose.strays import Stray, Strays, stray_tensors

__all__ = [
    "GuardUnavailable",
    "Kind",
    "Outcome",
    "Stray",
    "Strays",
    "guard_pages",
    "isolate",
    "stray_tensors",
]
