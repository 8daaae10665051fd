"""Runs that follow a calibration. They share its store and its workers, and are not charged to its budget."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxcal.data.arrays import NO_ARRAYS, Shapes, elements
from jaxcal.data.axis import TIME, Axis, axis_of, on_axis
from jaxcal.data.series import Series
from jaxcal.errors import JaxcalError
from jaxcal.runs.loop import Batch, drive
from jaxcal.runs.records import Job, Request, Run
from jaxcal.runs.simulators.base import Adapter, told
from jaxcal.runs.simulators.function import as_simulator
from jaxcal.runs.store import RunStore, StoreInUse
from jaxcal.runs.store.conditions import describe_conditions
from jaxcal.runs.store.database import FILE_NAME
from jaxcal.runs.store.identity import digest
from jaxcal.runs.workers.pools import Workers
from jaxcal.workflow.findings import of_kind
from jaxcal.workflow.fitted import CalibratedModel
from jaxcal.workflow.fitted.inputs import inputs_of
from jaxcal.workflow.study.pilot import PILOT_SIZE, all_failed
from jaxcal.workflow.study.progress import progress_bar

PURPOSE = "prediction"
_MOST_FAILED = 1 / 3


class RunsWanted(JaxcalError):
    """There is no simulator to start. Make the ``jobs``, give their outputs to ``result.tell``, and call again."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        super().__init__(
            f"This result holds no simulator. Pass one, or make the {len(jobs)} runs in this error's jobs, give each "
            "output to result.tell, and call again."
        )
        self.jobs = [job.handed_out() for job in jobs]


class RunSet(NamedTuple):
    """Runs to make under one set of conditions. ``inspect`` sees the first new output, and may raise to stop."""

    conditions: Mapping[str, Any]
    inputs: Sequence[Mapping[str, Any]]
    inspect: Callable[[Run], object] | None = None
    shapes: Shapes = NO_ARRAYS  # of arrays that the calibration did not have


class Runner:
    """Makes a result's later runs. The arguments are those of :class:`RunOptions`."""

    def __init__(
        self,
        result: CalibratedModel,
        simulator: Any = None,
        seed: int = 0,
        workers: Workers = 1,
        timeout: float | None = None,
        progress: bool = False,
    ) -> None:
        self.result, self.seed, self.workers, self.timeout, self.progress = result, seed, workers, timeout, progress
        self.is_calibrated = simulator is None or simulator is result.simulator
        simulator = result.simulator if simulator is None else simulator
        self.simulator: Adapter | None = None if simulator is None else as_simulator(simulator)
        is_kept = self.is_calibrated and result.store and (result.store / FILE_NAME).is_file()
        self.path = result.store if is_kept else None
        if self.simulator is None and self.path is None:
            raise JaxcalError("This result holds no simulator. Pass one, as in result.predict(simulator).")
        self.is_random = self.simulator is not None and self.simulator.takes_seed
        self.trusts_store = False  # True skips the check that the simulator still repeats the stored runs

    @property
    def scatters(self) -> bool:
        """Whether runs at one point differ. A simulator may take a seed and ignore it, or be random without one."""
        if not self.is_calibrated and self.is_random:
            return True
        found = of_kind(self.result.findings, "random_simulator", "seed_held")
        return bool(found) or any(self.result.channels["residual"] == "scatter")

    def cover(self, measured: Sequence[Series]) -> None:
        """Fit an FMU's span and channels to these logs. If that changes its runs, they get a store of their own."""
        if self.simulator is not None and (covering := self.simulator.covering(measured)) is not self.simulator:
            self.check()
            data = [(list(series), series["time"].tolist()) for series in measured if "time" in series]
            self.simulator, self.path = covering, self.subfolder("held-out", covering.identity, data)

    def check(self) -> None:
        """Refuse a simulator that is not the one that made the stored runs. :meth:`run` does so too."""
        if self.path is not None and self.simulator is not None and not self.trusts_store:
            with self._open([], write=False) as store:
                store.narrow(lambda job: False)
                self._drive(store, self.simulator, {})

    def _on_axis(self, conditions: Mapping[str, Any]) -> Mapping[str, Any]:
        """Conditions with no axis of their own get the calibration's, so that a run may return it by name."""
        axis = Axis.from_settings(self.result.settings["experiments"][0])
        return on_axis(conditions, Axis(axis.name, axis.unit)) if axis_of(conditions) == TIME else conditions

    def subfolder(self, kind: str, *key: Any) -> Path | None:
        return self.path and self.path / kind / digest(repr(key))[1:]

    def run(self, run_sets: Sequence[RunSet]) -> list[list[Run]]:
        """Each set's runs in order, failed ones too. Those that the store holds are not made again."""
        run_sets = [run_set._replace(conditions=self._on_axis(run_set.conditions)) for run_set in run_sets]
        groups = [_requests(run_set, self.seed) for run_set in run_sets]
        wanted = {request.labels["key"]: request for group in groups for request in group}
        try:
            store = self._open(run_sets, write=True)
        except StoreInUse:  # as by the very study that gave this result
            if self.simulator is None:
                raise
            store = self._open(run_sets, write=False)
        with store:
            store.narrow(lambda job: job.request.labels["key"] in wanted)
            held = {job.request.labels["key"] for job in (*store.pending, *(run.job for run in store.runs))}
            store.add(request for key, request in wanted.items() if key not in held)
            if self.simulator is not None:
                run_set_of = {
                    one.labels["key"]: run_set for run_set, ones in zip(run_sets, groups, strict=True) for one in ones
                }
                self._drive(store, self.simulator, run_set_of, pilot=len(run_sets) == 1)
            elif waiting := store.pending:
                raise RunsWanted(waiting)
            by_key = {run.job.request.labels["key"]: run for run in store.runs}
            found = [[by_key[request.labels["key"]] for request in group] for group in groups]
            found = [[Run(r.job, r.output and dict(r.output), r.failure, r.seconds) for r in runs] for runs in found]
            # Whatever spoilt a whole set may be mended before the next call.
            store.withdraw(run for runs in found if too_many_failed(runs) for run in runs if run.failure)
        return found

    def _open(self, run_sets: Sequence[RunSet], write: bool) -> RunStore:
        names = list(dict.fromkeys(name for run_set in run_sets for inputs in run_set.inputs for name in inputs))
        conditions = [run_set.conditions for run_set in run_sets]
        each = [self.result.settings.get("input_arrays", {}), *(run_set.shapes for run_set in run_sets)]
        shapes = {name: shape for one in each for name, shape in one.items()}
        if self.path is None:
            return RunStore(None, self.simulator, names, conditions, self.seed, shapes=shapes)
        # With the calibration's conditions, its runs can show that the simulator is still the same.
        conditions += self.result.conditions.values()
        names = names or [*inputs_of(self.result, self.result.settings["experiments"], [elements(self.result.best)])[0]]
        options: dict[str, Any] = {"channels": set(self.result.channels["channel"]), "purpose": PURPOSE, "write": write}
        store = RunStore(self.path, self.simulator, names, conditions, self.seed, shapes=shapes, **options)
        store.unchecked &= not self.trusts_store
        return store

    def _drive(
        self, store: RunStore, simulator: Adapter, run_set_of: Mapping[str, RunSet], pilot: bool = False
    ) -> None:
        new: list[Run] = []
        uninspected = {run_set.inspect for run_set in run_set_of.values() if run_set.inspect}
        with progress_bar(self.progress and bool(store.pending), len(store.pending)) as show:

            def note(run: Run) -> None:
                new.append(run)
                show(len(new), "")
                if pilot and len(new) == PILOT_SIZE and all(run.failure for run in new):
                    store.withdraw(new)
                    raise all_failed([run.failure for run in new if run.failure])
                if not run.failure and (inspect := run_set_of[run.job.request.labels["key"]].inspect) in uninspected:
                    uninspected.remove(inspect)
                    inspect(run)

            running: dict[str, Any] = {"workers": self.workers, "timeout": self.timeout, "on_run": note}
            drive(store, lambda store, idle: Batch([]), simulator, budget=store.n_jobs, **running)


def _requests(run_set: RunSet, seed: int) -> list[Request]:
    setting = sorted(describe_conditions(run_set.conditions).items()), seed
    keys = (digest(repr((setting, i, inputs))) for i, inputs in enumerate(run_set.inputs))
    return [Request(inputs, run_set.conditions, {"key": key}) for inputs, key in zip(run_set.inputs, keys, strict=True)]


def too_many_failed(runs: Sequence[Run]) -> bool:
    return sum(run.failure is not None for run in runs) > _MOST_FAILED * len(runs)


def good_runs(runs: Sequence[Run]) -> dict[int, Series]:
    """The outputs by position. Failed runs are left out, unless there are too many."""
    if too_many_failed(runs):
        failures = [run.failure for run in runs if run.failure]
        raise JaxcalError(
            f"{len(failures)} of the prediction's {len(runs)} runs failed, which would bias the band. Mend the "
            f"simulator. The first: {failures[0].message}"
        )
    return {i: dict(run.output) for i, run in enumerate(runs) if run.output is not None}


def tell(store: RunStore, job_id: int, output: Any, failure: str | None, axis: Axis = TIME) -> None:
    """Store the output of a job that :class:`RunsWanted` listed, or the reason why it has none."""
    if (job := store.pending_job(job_id)) is None:
        raise JaxcalError("That run is not waiting for a result. Check its number.")
    store.finish(told(job, output, failure, axis))
