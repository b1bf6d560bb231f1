"""Every detector, as a report lists them. Within a stage they take their turns in this order.

Causes come before their symptoms: freed or unwritten memory can pass for a NaN or a bad index.
"""

from inbounds.diagnose.detectors.bad_index import explain as bad_index
from inbounds.diagnose.detectors.bounds import explain as bounds
from inbounds.diagnose.detectors.drift import explain as drift
from inbounds.diagnose.detectors.freed import explain as freed
from inbounds.diagnose.detectors.misalignment import explain as misalignment
from inbounds.diagnose.detectors.non_finite import explain as non_finite
from inbounds.diagnose.detectors.overflow import explain as overflow
from inbounds.diagnose.detectors.short_offsets import explain as short_offsets
from inbounds.diagnose.detectors.unwritten import explain as unwritten
from inbounds.diagnose.detectors.wrong_device import explain as wrong_device

DETECTORS = (
    wrong_device.DETECTOR,
    misalignment.DETECTOR,
    overflow.DETECTOR,
    short_offsets.DETECTOR,
    freed.DETECTOR,
    unwritten.DETECTOR,
    non_finite.DETECTOR,  # a NaN that trips an assert is no bad index
    bounds.DETECTOR,
    bad_index.DETECTOR,
    drift.DETECTOR,
)
