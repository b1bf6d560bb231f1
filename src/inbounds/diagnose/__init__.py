"""Tools for finding the offending tensor. They know nothing about any operator."""

from inbounds.diagnose.guard import GuardUnavailable, guard_pages
from inbounds.diagnose.inquiry import diagnose
from inbounds.diagnose.isolation import Kind, Outcome, isolate
from inbounds.diagnose.report import CallInfo, Check, Finding, Report, Site, TensorInfo
from inbounds.diagnose.strays import Stray, Strays, stray_tensors

__all__ = [
    "CallInfo",
    "Check",
    "Finding",
    "GuardUnavailable",
    "Kind",
    "Outcome",
    "Report",
    "Site",
    "Stray",
    "Strays",
    "TensorInfo",
    "diagnose",
    "guard_pages",
    "isolate",
    "stray_tensors",
]
