"""Every detector, in the order in which a report lists them."""

from inbounds.diagnose.detectors.bad_index import explain as bad_index
from inbounds.diagnose.detectors.bounds import explain as bounds
from inbounds.diagnose.detectors.drift import explain as drift
from inbounds.diagnose.detectors.wrong_device import explain as wrong_device

DETECTORS = (
    wrong_device.DETECTOR,
    bounds.DETECTOR,
    bad_index.DETECTOR,
    drift.DETECTOR,
)
