"""Questions that only the simulator can answer, by making a run again.

Is it still the one that made the stored runs? Does it fail because of the inputs, or is it out of service? Did the
user edit that file, or does every run write it? None of these runs is charged to the budget.
"""

import itertools
import math
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import wait

import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.runs.comparison import Output, compared, repeats
from jaxcal.runs.records import Job, Run
from jaxcal.runs.store import RunStore
from jaxcal.runs.workers.pools import Pool

_MOST_REPEATS = 8  # for a simulator that never gives the same output twice
_CHANCE = 0.002  # failures in a row are suspect once the share of failures so far makes them this unlikely
_STREAKS = (3, 20)
_CONFIRMED = "confirmed failures"


class Outage(JaxcalError):
    """The simulator fails where it has worked before."""


class Supervisor:
    """Keeps runs that are no evidence about the parameters out of a store.

    A failure is suspect until a later run of the same experiment succeeds, or the simulator confirms it.
    """

    def __init__(self, store: RunStore, pool: Pool, is_good: Callable[[Run], bool]) -> None:
        self._store, self._pool, self._is_good = store, pool, is_good
        self._suspects: dict[int, list[Run]] = {}  # by experiment
        self._counts: Counter[bool] = Counter()  # of the other runs, by whether they were good
        self._confirmed = set(store.noted(_CONFIRMED) or ())
        self._clock = itertools.count()
        self._started: dict[int, int] = {}
        self._has_just_worked = False
        for run in store.runs:
            if run.made_here and store.can_run(run.job):
                self.started(run.job)
                self.finished(run)

    def started(self, job: Job) -> None:
        self._started[job.id] = next(self._clock)
        self._has_just_worked = False

    def finished(self, run: Run) -> None:
        experiment = id(run.job.request.conditions or None)
        suspects = self._suspects.pop(experiment, [])
        if self._is_good(run):
            # A long run may have taken its licence before the outage began, so it clears only what started before it.
            later = [each for each in suspects if self._started[each.job.id] > self._started[run.job.id]]
            self._counts.update({True: 1, False: len(suspects) - len(later)})
            suspects = later
        elif run.job.id in self._confirmed:
            self._counts[False] += 1
        else:
            suspects.append(run)
        if suspects:
            self._suspects[experiment] = suspects

    def check_simulator(self, timeout: float | None) -> None:
        """Refuse a store from an earlier start unless the simulator repeats one of its runs."""
        store = self._store
        if not (store.unchecked and (runs := store.repeatable())):
            return
        stored = next((run for run in reversed(runs) if self._is_good(run)), runs[-1])
        if timeout and 2 * stored.seconds > timeout:
            stored = min(runs, key=lambda run: run.seconds)
        _say(f"Checking that the simulator still gives run {stored.job.id} of {store.path}. This costs no budget.")
        output = dict(stored.output or {})
        differing = compared(output, store.channels)
        again: list[Output] = []
        while differing and len(again) < _MOST_REPEATS:
            run = self._insist(stored.job, lambda run: run.output is not None)
            if run.output is None:
                raise Outage(
                    f"The simulator now fails at the inputs of run {stored.job.id} in {store.path}, where it worked "
                    f"before. The store is unchanged, so start again once it works. The failure: {run.failure}"
                )
            again.append(run.output)
            differing = [name for name in differing if not repeats(output, again, name)]
            if len(again) == 2 and all(_identical(again[0], again[1], name) for name in differing):
                break
        if differing:
            what = ", ".join("its span of time" if name == "time" else repr(name) for name in differing[:5])
            raise store.setting.another_simulator(f"run {stored.job.id} now differs in {what}", store.path)
        store.unchecked, self._has_just_worked = False, self._is_good(stored)

    def check_files(self, run: Run) -> None:
        """For a run during which a named file changed: stop, unless the simulator itself writes that file."""
        watch = self._store.watch
        if not (changed := watch.changed()):
            return
        _say(f"Checking whether the simulator itself writes to {', '.join(changed)}. This costs no budget.")
        before = watch.stamps()
        self._repeat(run.job)
        watch.written |= {part for part, stamps in watch.stamps().items() if part in changed and stamps != before[part]}
        if edited := [part for part in changed if part not in watch.written]:
            raise JaxcalError(
                f"The simulator was edited while the study ran: {', '.join(edited)} changed. No run since then has "
                "been kept. Undo the edit and start again, or start a new study."
            )

    def check_failures(self, *, pausing: bool) -> bool:
        """Ask about too many failures in a row, and return whether they were withdrawn.

        Args:
            pausing: The study is starting or ending with budget left, so that even two failures are too many.

        Raises:
            Outage: The simulator fails at inputs where it has worked.
        """
        suspects = max(self._suspects.values(), key=len, default=[])
        if len(suspects) < (2 if pausing else self._unlikely_streak()):
            return False
        last = suspects[-1].job
        if not (good := [run for run in self._store.repeatable() if self._is_good(run)]):
            return False
        fate = "failed" if all(run.failure for run in suspects) else "failed or ended early"
        _say(f"{len(suspects)} runs in a row {fate}. Checking that the simulator still works. This costs no budget.")
        known = min(good, key=lambda run: (run.job.request.conditions is not last.request.conditions, run.seconds))
        if not self._has_just_worked and not self._is_good(run := self._insist(known.job, self._is_good)):
            kept = f"The good runs are kept in {self._store.path}, so the same call goes on from them"
            raise Outage(
                f"The simulator has stopped working: it now also fails at the inputs of run {known.job.id}, where it "
                f"worked before. The study has stopped, and these failures cost no budget. "
                f"{kept if self._store.path else 'Start again, with a store to keep the runs,'} once it works. "
                f"The failure: {run.failure or 'Its output is cut short or not finite.'}"
            )
        if self._is_good(run := self._repeat(last)):  # there was an outage, and it is over
            self.withdraw_suspects()
            if not self._store.watch.changed():
                self._store.finish(run)
            return True
        self._confirmed.update(run.job.id for run in suspects)
        self._store.note(_CONFIRMED, sorted(self._confirmed))
        self._counts[False] += len(suspects)
        suspects.clear()
        return False

    def withdraw_suspects(self) -> None:
        self._store.withdraw(run for suspects in self._suspects.values() for run in suspects)
        self._suspects.clear()

    def _unlikely_streak(self) -> int:
        share = (self._counts[False] + 1) / (self._counts.total() + 2)
        return min(max(math.ceil(math.log(_CHANCE, share)), _STREAKS[0]), _STREAKS[1])

    def _insist(self, job: Job, accept: Callable[[Run], bool]) -> Run:
        """Repeat a job until it succeeds, or has failed too often for a simulator that only fails now and then."""
        for _ in range(self._unlikely_streak()):
            if accept(run := self._repeat(job)):
                break
        return run

    def _repeat(self, job: Job) -> Run:
        future = self._pool.submit(job)
        while not wait([future], 1.0).done:
            _ = self._pool.size  # a cluster looks after its workers when it is asked to count them
        return Run(job, *self._pool.outcome(future))


def _identical(one: Output, other: Output, channel: str) -> bool:
    return np.array_equal(one.get(channel, ()), other.get(channel, ()), equal_nan=True)


def _say(text: str) -> None:
    sys.stderr.write(text + "\n")
