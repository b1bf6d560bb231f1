"""A gradient scaler overflows on purpose, and skips the step. Tell that from never recovering."""

from inbounds.diagnose.detectors.non_finite.marks import Mark

HOPELESS_STREAK = 8  # skipped steps in a row
HOPELESS_SCALE = 2.0**-8  # no healthy gradient needs scaling down further


class Scaling:
    def __init__(self) -> None:
        self.is_expected = False  # the script has made one
        self.in_use = False
        self.loss: Mark | None = None  # in this step, before it was scaled
        self.gradient: Mark | None = None
        self._any_step_taken = False
        self._streak: list[tuple[Mark, bool]] = []  # for each skipped step, and if it was the loss

    def step_ended(self, skipped: bool, scale: float) -> Mark | None:
        """The mark that began a streak of skipped steps which no smaller scale will end."""
        mark, in_loss = self.loss or self.gradient, self.loss is not None
        self.loss = self.gradient = None
        if not skipped or mark is None:
            self._any_step_taken |= not skipped
            self._streak.clear()
            return None

        self._streak.append((mark, in_loss))
        latest = self._streak[-HOPELESS_STREAK:]
        if len(latest) < HOPELESS_STREAK:
            return None
        if all(in_loss for _, in_loss in latest):
            return latest[0][0]
        return mark if scale < HOPELESS_SCALE else None

    def never_began(self) -> Mark | None:
        """At the end: the first mark, if there were several steps and none had a finite loss."""
        all_losses = len(self._streak) > 1 and all(in_loss for _, in_loss in self._streak)
        return self._streak[0][0] if all_losses and not self._any_step_taken else None
