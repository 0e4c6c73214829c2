"""The short list of candidates that the audit tests, safest first. docs/methods/search.md explains the choice.

The list is fixed before any audit row is read, and the audit stops at the first candidate that does not pass. A false
PASS then needs the first one that is truly over the limit to pass, so it is no more likely than with a single test
(fixed-sequence testing: Angelopoulos et al., "Learn then Test", 2021).
"""

from collections.abc import Sequence
from dataclasses import replace

from veilset.progress import Progress
from veilset.search.limit import Limit
from veilset.search.protocol import Candidate, Path
from veilset.trial import Trial

# Bounds on a trial's z-score (`Limit.excess`). The audit passes a candidate with a chance of about Φ(−z).
SURE = -3.0  # 999 times in 1,000
LIKELY = -0.7  # three times in four
# The most candidates in a list. Each costs an audit, which is dear for the releases whose trials are.
MOST_LISTED_IF_CHEAP, MOST_LISTED_IF_DEAR = 5, 3


class _Bisection:
    """The trials along one path. A place is an index into its candidates."""

    def __init__(self, path: Path, limit: Limit, progress: Progress) -> None:
        self.path, self.limit, self.progress = path, limit, progress
        self.trials: dict[int, Trial] = {}

    def _bracket(self, bound: float) -> tuple[int, int]:
        """The boldest tried place within the bound, and the next tried one. Either may lie just off the path."""
        within = [place for place, trial in self.trials.items() if self.limit.excess(trial) <= bound]
        low = max(within, default=-1)
        high = min((place for place in self.trials if place > low), default=len(self.path.candidates))
        return low, high

    def narrow(self, bound: float) -> tuple[int, int]:
        """Halves the bracket until no place lies inside it, or the path's trials are spent."""
        trials_left = (self.path.most_trials or len(self.path.candidates)) - len(self.trials)
        low, high = self._bracket(bound)
        if not trials_left or high - low == 1:
            return low, high
        for _ in self.progress.track(range(trials_left), "Trying candidates", self.path.most_trials):
            place = (low + high) // 2 if self.trials or self.path.start is None else self.path.start
            self.trials[place] = self.path.candidates[place].trial()
            low, high = self._bracket(bound)
            if high - low == 1:
                break
        return low, high

    def candidate(self, place: int) -> Candidate:
        return replace(self.path.candidates[place], tried=self.trials.get(place))


def likely(path: Path, limit: Limit, progress: Progress) -> Candidate:
    """The boldest candidate that is likely to pass, or that keeps a margin which was set by hand. Else the safest.

    No audit of its neighbours follows, so the bisection runs to its end however dear the trials.
    """
    if len(path.candidates) == 1:
        return path.candidates[0]
    bisection = _Bisection(replace(path, most_trials=None), limit, progress)
    edge, _ = bisection.narrow(LIKELY if limit.settings.margin is None else 0)
    return bisection.candidate(max(edge, 0))


def sequence(path: Path, limit: Limit, progress: Progress) -> list[Candidate]:
    """A fallback that is all but sure to pass, and then the neighbours of the edge, where a PASS stops being likely.

    With a margin that was set by hand, it holds only the candidate that keeps it.
    """
    if len(path.candidates) == 1 or limit.settings.margin is not None:
        return [likely(path, limit, progress)]
    bisection, last = _Bisection(path, limit, progress), len(path.candidates) - 1
    edge, beyond = bisection.narrow(LIKELY)
    sure, _ = bisection.narrow(SURE)
    fallback = sure if sure >= 0 else max(edge, 0) // 2
    fallback = min(fallback, last - 1)  # so that one unlucky audit never ends a fit

    if path.most_trials is None:
        places, most_listed = set(range(last + 1)), MOST_LISTED_IF_CHEAP
    else:  # those that are already trained, and an untried one next to the edge
        places, most_listed = set(bisection.trials), MOST_LISTED_IF_DEAR
        if edge == last:
            places.add((fallback + edge + 1) // 2)
        elif edge >= 0:
            places.add((edge + beyond + 1) // 2)
    bolder = [place for place in places if place > fallback] or [fallback + 1]
    nearest = sorted(bolder, key=lambda place: (abs(place - edge), -place))[: most_listed - 1]
    return [bisection.candidate(place) for place in [fallback, *sorted(nearest)]]


def for_each_limit(path: Path, limits: Sequence[Limit], progress: Progress) -> list[Candidate]:
    """The candidate that a fit would probably release at each limit."""
    if path.one_for_each_limit:
        return list(path.candidates)
    return [likely(path, limit, progress) for limit in limits]
