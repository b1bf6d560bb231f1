from inbounds.diagnose.driver.detector import Clear, Detector, Found, Stage
from inbounds.diagnose.model.findings import Finding
from inbounds.diagnose.render import chapters
from tests.diagnose.toy.messages import InfinityReturned, WatchResults


def explain(evidence):
    events = evidence.first_run.all(InfinityReturned)
    if not events:
        return Clear(evidence.first_run)
    tensor, call = events[0].tensor, events[0].call
    what, remedy = "It holds an infinity.", "Do not divide by zero."
    return Found(Finding(DETECTOR.name, tensor, call, what, remedy, chapters.METHOD))


DETECTOR = Detector(
    name="infinity",
    explain=explain,
    stage=Stage.FIRST_RUN,
    looks_for="infinities",
    first_run=(WatchResults(),),
)
