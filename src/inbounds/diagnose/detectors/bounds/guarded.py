"""The runs under guard pages, which the detectors for bounds and for overflow share."""

from inbounds.diagnose.detectors.bounds.messages import WatchSlack
from inbounds.diagnose.driver.detector import Evidence
from inbounds.diagnose.driver.runs import Run
from inbounds.diagnose.model.plan import Side


def guarded_run(evidence: Evidence, side: Side) -> Run:
    """Made once for each first run."""
    purpose = f"guard pages {side} each tensor"
    for run in reversed(evidence.runner.runs):
        if run is evidence.first_run:
            break
        if run.purpose == purpose:
            return run
    return evidence.runner.run(purpose, [WatchSlack()], guard=side)
