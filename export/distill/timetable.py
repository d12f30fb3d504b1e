"""How the minutes are shared out. Times are those of the clock.

cold start | rounds of exploring and training | the last round | export | check | report
"""

from dataclasses import dataclass

from . import clock

COLD_START_SHARE = 0.015
LAST_ROUND_SHARE = 0.07  # new frames would come too late, so the teacher works for the report
CHECK_SHARE = 0.06
LONGEST_PART = 600.0  # seconds, of any of those three
LONGEST_ROUND = 300.0  # seconds: what a kill may cost
ROUND_GROWTH = 1.15
DECAY_SHARE = 0.5  # of the training time, at its end
REPORT_SECONDS = 12.0  # with Python's start and exit
EXPORT_MARGIN = 1.5  # the last export may take so much longer than the one before
LABELS_IN_CHECK = 4  # the fewest for each condition that there should be time for


@dataclass
class Timetable:
    start: float  # as if the run had never been interrupted
    length: float  # seconds
    export_seconds: float = 10.0  # a guess, until one is timed
    labelling_seconds: float = 0.0  # for one frame of each condition
    stalled_after: float | None = None  # seconds from the start, if the error has stopped falling

    @property
    def elapsed(self) -> float:
        return clock.now() - self.start

    @property
    def cold_start_seconds(self) -> float:
        return self._part(COLD_START_SHARE)

    @property
    def check_seconds(self) -> float:
        return max(self._part(CHECK_SHARE), LABELS_IN_CHECK * self.labelling_seconds)

    @property
    def closing_seconds(self) -> float:
        """Of all that follows the training."""
        return EXPORT_MARGIN * self.export_seconds + self.check_seconds + REPORT_SECONDS

    @property
    def training_end(self) -> float:
        seconds = self.length - self.closing_seconds
        if self.stalled_after is not None:
            seconds = min(seconds, 1.5 * self.stalled_after)
        return self.start + seconds

    @property
    def end(self) -> float:
        return self.training_end + self.closing_seconds

    @property
    def check_end(self) -> float:
        return self.end - REPORT_SECONDS

    def rate_factor(self) -> float:
        """1, and then down a straight line to 0 at the end of the training."""
        span = self.training_end - self.start
        decay = DECAY_SHARE * span if self.stalled_after is None else span - self.stalled_after
        return min(max(self.training_end - clock.now(), 0) / max(decay, 1e-9), 1)

    def round_seconds(self, rounds_done: int) -> float | None:
        """Of the round that begins now; None if it is the last. Early ones are short, as the student changes fast."""
        shortest = max(3 * self.export_seconds, self._part(COLD_START_SHARE))
        longest = max(8 * self.export_seconds, min(self.length / 25, LONGEST_ROUND))
        usual = min(shortest * ROUND_GROWTH ** min(rounds_done, 50), longest)
        last_round = min(self._part(LAST_ROUND_SHARE), (self.training_end - self.start) / 5)
        room = self.training_end - last_round - clock.now()
        if room < 2 * self.export_seconds:
            return None
        return room if room < 1.5 * usual else usual

    def _part(self, share: float) -> float:
        return min(share * self.length, LONGEST_PART)
