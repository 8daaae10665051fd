"""Questions that only the simulator can answer, by making a run again.

Is it still the one that made the stored runs? Does it fail because of the inputs, or is it out of service? Did the
user edit that file, or does every run write it? None of these runs is charged to the budget.
"""

import itertools
import math
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.runs.records import Job, Run
from jaxcal.runs.reproduction import Output, compared_channels, reproduces
from jaxcal.runs.store import RunStore
from jaxcal.runs.store.database import STUDY
from jaxcal.runs.workers.pools import Pool

_MOST_REPEATS = 8  # for a simulator that never gives the same output twice
_CHANCE = 0.002  # failures in a row are suspect once the share of failures so far makes them this unlikely
_STREAKS = (3, 20)
_CONFIRMED = "confirmed failures"


class Outage(JaxcalError):
    """The simulator fails where it has worked before."""


class Supervisor:
    """Keeps runs out of a store if they come from an edited simulator, or failed in an outage such as a lost licence.

    A failure is suspect until a later run of the same experiment succeeds, or it fails again while the simulator works.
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
        experiment = _experiment(run.job)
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
        """Have the simulator repeat one stored run for each set of conditions, since an edit may touch only one.

        The store is refused if a run of the study differs. Runs that follow the study are only made anew.
        """
        store = self._store
        if not store.unchecked:
            return
        outdated, confirmed = self._check_later_runs()
        self._check_study_runs(confirmed, timeout)
        if outdated:
            _say("The simulator has changed for some of the stored predictions, so their runs are made anew.")
            store.withdraw(outdated)
            self._suspects.clear()
        store.unchecked = False

    def _check_later_runs(self) -> tuple[list[Run], set[int]]:
        """Of the runs that follow the study: those that are out of date, and the experiments whose runs still hold."""
        store = self._store
        later = [] if store.purpose == STUDY else store.repeatable()
        good = _by_experiment(run for run in later if run.output is not None)
        failed = _by_experiment(run for run in later if run.failure and run.failure.kind != "timeout")
        outdated, confirmed = [], set()
        # The second run: an early one predates most edits, but the first may be at starting values such as 0.
        for stored, again in self._repeat_each([runs[:2][-1] for runs in (*good.values(), *failed.values())]):
            experiment = _experiment(stored.job)
            if stored.failure:
                outdated += [] if again.failure else failed[experiment]
            elif self._differing(stored, again, ()) or (again.output and {*again.output} != {*(stored.output or ())}):
                outdated += good[experiment] + failed.get(experiment, [])
            else:
                confirmed.add(experiment)
        return outdated, confirmed

    def _check_study_runs(self, confirmed: Collection[int], timeout: float | None) -> None:
        """Refuse the store if a run of the study is not reproduced. Experiments that are ``confirmed`` need no run."""
        store = self._store
        made = [run for run in store.repeatable(of_study=True) if run.output is not None]
        groups = [*_by_experiment(run for run in made if _experiment(run.job) not in confirmed).values()]
        if store.purpose == STUDY and store.pending and made:  # a kill costs one run, however many the experiments
            groups = [made]
        repeated = self._repeat_each([self._run_to_repeat(runs, timeout) for runs in groups])
        for runs, (stored, again) in zip(groups, repeated, strict=True):
            spare = next((run for run in runs if run is not stored), None)
            if differing := self._differing(stored, again, store.channels, spare):
                what = ", ".join("its span of time" if name == "time" else repr(name) for name in differing[:5])
                raise store.setting.another_simulator(f"run {stored.job.id} now differs in {what}", store.path)
            self._has_just_worked = self._is_good(stored)

    def _run_to_repeat(self, runs: list[Run], timeout: float | None) -> Run:
        """The latest good run, or the quickest if that one might time out."""
        latest = next((run for run in reversed(runs) if self._is_good(run)), runs[-1])
        return min(runs, key=lambda run: run.seconds) if timeout and 2 * latest.seconds > timeout else latest

    def _repeat_each(self, stored: Sequence[Run]) -> list[tuple[Run, Run]]:
        """Each run with its repetition, made side by side."""
        if stored:
            which = f"run {stored[0].job.id}" if len(stored) == 1 else f"{len(stored)} runs"
            _say(f"Checking that the simulator still gives {which} of {self._store.path}. This costs no budget.")
        return list(zip(stored, self._pool.run_all([run.job for run in stored]), strict=True))

    def _differing(self, stored: Run, run: Run, channels: Collection[str], spare: Run | None = None) -> list[str]:
        """The channels in which ``run``, and further repetitions if it scatters, differ from the stored one.

        A run that scatters is now and then far off by chance, so the ``spare`` stored run then has to differ too.
        """
        output = dict(stored.output or {})
        differing = [name for name in compared_channels(output, channels) if output[name].size]
        again: list[Output] = []
        while differing and len(again) < _MOST_REPEATS:
            if again or run.output is None:
                run = self._retry(stored.job, lambda run: run.output is not None)
            if run.output is None:
                raise Outage(
                    f"The simulator now fails at the inputs of run {stored.job.id} in {self._store.path}, where it "
                    f"worked before. The store is unchanged, so start again once it works. The failure: {run.failure}"
                )
            again.append(run.output)
            differing = [name for name in differing if not reproduces(output, again, name)]
            if len(again) == 2 and all(_identical(again[0], again[1], name) for name in differing):
                return differing
        return self._differing(spare, self._repeat(spare.job), channels) if differing and spare else differing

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

    def check_failures(self, *, strict: bool) -> bool:
        """After too many failures in a row, test for an outage. Return whether the failed jobs were made pending again.

        Args:
            strict: The study is starting or ending with budget left, so that even two failures are too many.

        Raises:
            Outage: The simulator fails at inputs where it has worked.
        """
        suspects = max(self._suspects.values(), key=len, default=[])
        if len(suspects) < (2 if strict else self._unlikely_streak()):
            return False
        last = suspects[-1].job
        earlier = self._store.repeatable(of_study=True) + self._store.repeatable() * (self._store.purpose != STUDY)
        if not (good := [run for run in earlier if run.output is not None and self._is_good(run)]):
            return False
        fate = "failed" if all(run.failure for run in suspects) else "failed or ended early"
        _say(f"{len(suspects)} runs in a row {fate}. Checking that the simulator still works. This costs no budget.")
        known = min(good, key=lambda run: (_experiment(run.job) != _experiment(last), run.seconds))
        if not self._has_just_worked and not self._is_good(run := self._retry(known.job, self._is_good)):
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
        """How many failures in a row are too many to be chance, at the rate of failures so far."""
        share = (self._counts[False] + 1) / (self._counts.total() + 2)
        return min(max(math.ceil(math.log(_CHANCE, share)), _STREAKS[0]), _STREAKS[1])

    def _retry(self, job: Job, accept: Callable[[Run], bool]) -> Run:
        """Repeat a job until it succeeds, or has failed too often for a simulator that only fails now and then."""
        for _ in range(self._unlikely_streak()):
            if accept(run := self._repeat(job)):
                break
        return run

    def _repeat(self, job: Job) -> Run:
        return self._pool.run_all([job])[0]


def _experiment(job: Job) -> int:
    return job.request.conditions_index


def _by_experiment(runs: Iterable[Run]) -> dict[int, list[Run]]:
    groups: dict[int, list[Run]] = {}
    for run in runs:
        groups.setdefault(_experiment(run.job), []).append(run)
    return groups


def _identical(one: Output, other: Output, channel: str) -> bool:
    return np.array_equal(one.get(channel, ()), other.get(channel, ()), equal_nan=True)


def _say(text: str) -> None:
    sys.stderr.write(text + "\n")
