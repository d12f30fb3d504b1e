"""What each round has brought. The checkpoint keeps it."""

import math
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean, median

from ...model.plain_data import Keys

LEAST_GAIN = 0.03  # by which the error must fall while the steps double
FEWEST_ROUNDS = 6  # with an error, before it can be said to have stopped falling
FEWEST_FRAMES = 10  # that two errors are compared on
CALM_ROUNDS = 3  # the last ones, in which no run may have failed


@dataclass(frozen=True)
class Round:
    number: int
    seconds: float  # since the start of the run, at its end
    frames: int  # for training, at its end
    steps: int  # of training, at its end
    labelled: int = 0
    refused: int = 0
    failures: int = 0
    picoseconds: float = 0.0
    # The mean square force error of each validation frame, for the student that this round began with.
    errors: list[float] = field(default_factory=list)

    def force_error(self) -> float | None:
        """eV/A."""
        return math.sqrt(fmean(self.errors)) if self.errors else None

    def improves_on(self, earlier: "Round") -> bool:
        """On the validation frames that both had. One hard frame can rule the mean, so the median counts too."""
        errors = self.errors[: len(earlier.errors)]
        allowed = (1 - LEAST_GAIN) ** 2
        return any(average(errors) <= allowed * average(earlier.errors) for average in (fmean, median))


@dataclass
class History:
    rounds: list[Round] = field(default_factory=list)
    seconds: float = 0.0  # used so far, by all processes that have worked on the run
    export_seconds: float | None = None
    stalled_after: float | None = None  # seconds
    finished_for: float | None = None  # the minutes of the command that finished it
    problems: list[str] = field(default_factory=list)  # of the finished student

    def to_plain(self) -> Keys:
        return asdict(self)

    @classmethod
    def from_plain(cls, plain: Keys) -> "History":
        return replace(cls(**plain), rounds=[Round(**each) for each in plain["rounds"]])

    def has_stalled(self) -> bool:
        scored = [each for each in self.rounds if len(each.errors) >= FEWEST_FRAMES]
        if len(scored) < FEWEST_ROUNDS or any(each.failures for each in scored[-CALM_ROUNDS:]):
            return False
        earlier = [each for each in scored if 2 * each.steps <= scored[-1].steps]
        if not earlier:
            return False
        return not any(each.improves_on(earlier[-1]) for each in scored[-2:])

    def refused_lately(self) -> tuple[int, int]:
        """In the later half of the rounds: the frames on which the teacher gave nonsense, and the others."""
        later = self.rounds[len(self.rounds) // 2 :]
        return sum(each.refused for each in later), sum(each.labelled for each in later)
