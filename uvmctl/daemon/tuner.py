"""Tries one change at a time on a running job, and keeps it only if the job launches faster."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

Values = dict[str, int]

# A window lasts at least this many rounds and launches.
WINDOW_ROUNDS, WINDOW_LAUNCHES = 3, 40
# The signal must have lasted this many windows.
SUSTAINED_WINDOWS = 3
STALLED_SHARE = 0.05
LEAST_GAIN = 0.05
# A trial can waste two windows: one to settle and one to measure. This keeps that under 2%.
REST_WINDOWS = 100


@dataclass(frozen=True)
class Sample:
    """Running totals, and whether the job has remote mappings now."""

    time_s: float
    launches: int
    stalled_s: float
    is_remote: bool


def describe(values: Values) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


class Tuner:
    """`values` is what should be in force. In observe-only mode it never changes."""

    def __init__(
        self,
        start: Values,
        defaults: Values,
        ranges: dict[str, tuple[int, int]],
        observe_only: bool,
        log: Callable[[str], None],
    ) -> None:
        self._ranges, self._observe_only, self._log = ranges, observe_only, log
        self._home = {key: self._clamp(key, defaults[key]) for key in ranges}
        self._kept = self.values = {key: (defaults | start)[key] for key in ranges}
        self._steps: Iterator[tuple[str, float]] = itertools.cycle(
            itertools.product(ranges, (2, 0.5))
        )
        self._start: Sample | None = None
        self._rounds = self._troubled = self._trial_windows = 0
        self._rate = self._window_s = 0.0
        # The defaults are the best first guess, so a job that lacks them need not wait.
        self._rest = 0 if self._kept != self._home else REST_WINDOWS
        self._home_is_next = True

    def _clamp(self, key: str, value: float) -> int:
        return min(max(round(value), self._ranges[key][0]), self._ranges[key][1])

    def _candidate(self) -> Values:
        """Every other trial is of the defaults, in case a gain was only a change of phase."""
        goes_home = self._home_is_next and self._kept != self._home
        self._home_is_next = not goes_home
        if goes_home:
            return self._home
        for key, factor in itertools.islice(self._steps, 2 * len(self._ranges)):
            if (value := self._clamp(key, max(self._kept[key], 0.5) * factor)) != self._kept[key]:
                return self._kept | {key: value}
        return self._kept

    def _change(self, values: Values) -> str:
        return describe({key: value for key, value in values.items() if value != self._kept[key]})

    def _end_trial(self, rate: float) -> None:
        outcome = f"{rate:.4g} launches a second against {self._rate:.4g}"
        if rate > self._rate * (1 + LEAST_GAIN):
            self._log(f"keeping {self._change(self.values)}: {outcome}")
            self._kept = self.values
        else:
            self._log(f"undoing {self._change(self.values)}: {outcome}")
            self.values = self._kept
        self._rest, self._troubled, self._trial_windows = REST_WINDOWS, 0, 0

    def _end_window(self, rate: float, stalled: float, is_remote: bool) -> None:
        self._rate = rate
        self._rest -= self._rest > 0
        self._troubled = self._troubled + 1 if stalled > STALLED_SHARE or is_remote else 0
        if self._rest or self._troubled < SUSTAINED_WINDOWS:
            return
        self._rest = REST_WINDOWS
        if (candidate := self._candidate()) == self._kept:
            return
        reason = f"stalled {stalled:.0%} of the time{', and reading remotely' * is_remote}"
        verb = "would try" if self._observe_only else "trying"
        self._log(f"{verb} {self._change(candidate)}: {reason}")
        if not self._observe_only:
            self.values = candidate

    def observe(self, now: Sample) -> None:
        """Once a round."""
        start, self._start = self._start or now, self._start or now
        self._rounds += 1
        seconds, launches = now.time_s - start.time_s, now.launches - start.launches
        on_trial = self.values != self._kept
        # A trial that all but stops the job must not wait for its launches.
        is_full = launches >= WINDOW_LAUNCHES or (on_trial and seconds > self._window_s)
        if self._rounds <= WINDOW_ROUNDS or not is_full or seconds <= 0:
            return
        self._start, self._rounds = now, 1
        if not on_trial:
            self._window_s = seconds
            self._end_window(
                launches / seconds, (now.stalled_s - start.stalled_s) / seconds, now.is_remote
            )
        elif self._trial_windows:
            self._end_trial(launches / seconds)
        else:
            self._trial_windows = 1
