"""A calibration problem: the parameters, the experiments, and how a run is compared with the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcal.data.experiment import Experiment
from jaxcal.data.files import PathName
from jaxcal.data.series import Series, not_covered, times_of
from jaxcal.data.spans import spans_of
from jaxcal.errors import JaxcalError, suggest
from jaxcal.model.noise.densities import log_probs
from jaxcal.model.noise.records import Record
from jaxcal.problem.identity import is_stated, pieces_of
from jaxcal.problem.joint import Constraints
from jaxcal.problem.noise import Noise, noise_by_channel
from jaxcal.problem.observation import Channel, spread_of
from jaxcal.problem.parameters import Space
from jaxcal.problem.residuals import HUGE, ResidualMap
from jaxcal.problem.statement import checked_parameters, qualified, shapes_of
from jaxcal.problem.units import units_of
from jaxcal.runs.simulators.base import Adapter
from jaxcal.runs.store import RunStore
from jaxcal.runs.store.identity import digest

_ENOUGH_SAMPLES = 100  # always enough to learn the noise from, since data inform few combinations of many parameters


class Shortfall(NamedTuple):
    """What is missing from a run that ends before the data do."""

    end: float
    share: float  # of the samples that come after the end
    message: str  # the error to raise if no event of the model ended the run


@dataclass(eq=False)
class Case:
    """What one run covers: an experiment, or several repeats with equal conditions and no parameters of their own."""

    name: str
    conditions: Mapping[str, Any]
    own: dict[str, str]  # maps the simulator's name for each own parameter to its name in results
    channels: list[Channel] = field(default_factory=list)
    logger: list[str] = field(default_factory=list)  # the names of its loggers' unknowns in results

    @property
    def size(self) -> int:
        return self.channels[-1].span.stop if self.channels else 0

    def shortfall(self, output: Series) -> Shortfall | None:
        for c in self.channels:
            if share := np.mean(c.missing(times := times_of(output, c.axis)) > 0):
                return Shortfall(float(times[-1]), share, str(not_covered(output, c.name, c.time, c.axis)))
        return None


class Problem:
    """Turns coordinates into each case's inputs, and outputs into residuals.

    Attributes:
        space: The coordinates of the shared parameters, then of each experiment's own, and last of the loggers'
            unknowns.
        units: The population, if any parameter varies. The coordinate of such a parameter is its centre.
        n_inputs: How many of those coordinates reach the simulator.
        input_shapes: The shape of each array that the simulator is given.
        logger_start: The starting values of the loggers' unknowns, fixed ones included.
        experiments: The experiments, by their names in results.
        measured: Each experiment's series.
        cases: The runs that one point costs.
        channels: Every measured channel, case by case.
        spans: Where each case lies in the vector of all measured samples.
        size: The length of that vector.
        channel_spans: Where each channel lies in it.
        residual_map: Turns that vector, as simulated, into scaled errors.
        factors: What multiplies each channel's (transformed) error in the residual vector.
        records: Each channel as the strategies see it, with its noise statement.
        uses: ``(n_cases, p)``: the free parameters that each case depends on.
    """

    def __init__(
        self,
        parameters: Mapping[str, Any],
        measured: Any,
        *,
        start: Mapping[str, Any] | None = None,
        constraints: Constraints | None = None,
        weights: Mapping[str, float] | None = None,
        noise: Any = None,
    ) -> None:
        # Every argument, so that one which is added later enters the identity too.
        self._stated = {name: one for name, one in locals().items() if name not in ("self", "measured")}
        self.experiments = experiments = named_experiments(measured)
        every = checked_parameters(parameters)
        self.shared, self.input_shapes = list(every), shapes_of(every)
        self.measured = [one.measured for one in experiments.values()]
        self.cases: list[Case] = []
        self.case_of = {name: self._place(name, one, every) for name, one in experiments.items()}
        loggers = {name: self._add_logger(name, one, every) for name, one in experiments.items()}
        self.space = Space(every, start, constraints, [name for case in self.cases for name in case.logger])
        self.units = units_of(every, experiments, self.space)
        starts = self.space.values(self.space.start)
        self.logger_start = {name: starts[name] for case in self.cases for name in case.logger}
        self.n_inputs = sum(name not in self.logger_start for name in self.space.names)
        for j in (*self.space.domain.cells, *self.space.domain.periodic):
            if j >= self.n_inputs:
                raise JaxcalError(
                    f"{self.space.names[j]} is discrete or periodic. Give it a plain range or a continuous prior."
                )
        self._add_channels(experiments, loggers, weights, noise)
        self.channels = [channel for case in self.cases for channel in case.channels]
        self.spans = spans_of(case.size for case in self.cases)
        self.size = self.spans[-1].stop
        self.has_stated_noise = any(channel.noise.model != "auto" for channel in self.channels)
        self.uses = np.array([np.isin(self.space.names, [*self.columns(c).values(), *c.logger]) for c in self.cases])

        self.channel_spans = spans_of(len(channel.time) for channel in self.channels)
        floors = {c: max(1e-30 * c.values.min(), 1e-300) * (c.noise.model == "lognormal") for c in self.channels}
        targets = {c: np.log(c.values) if floor else c.values for c, floor in floors.items()}
        self._loss_factors = {channel: channel.factor(channel.values) for channel in self.channels}
        self.factors = {channel: channel.factor(target) for channel, target in targets.items()}
        sizes = list(map(len, targets.values()))
        self.residual_map = ResidualMap(
            np.concatenate([*targets.values()]),
            np.repeat([*self.factors.values()], sizes),
            np.repeat([*floors.values()], sizes) if any(floors.values()) else None,
        )
        self._most_weight = max(channel.weight for channel in self.channels)
        self.records = [self._record(channel) for channel in self.channels]

    @property
    def input_names(self) -> list[str]:
        """Every name that the simulator is given."""
        return list(dict.fromkeys([*self.shared, *(name for case in self.cases for name in case.own)]))

    def columns(self, case: Case) -> dict[str, str]:
        """Map each name that the simulator is given in this case to its name in results."""
        return {name: name for name in self.shared} | case.own

    def channels_of(self, experiment: str) -> list[Channel]:
        return [channel for channel in self.channels if channel.experiment == experiment]

    def record_of(self, channel: Channel) -> Record:
        return self.records[self.channels.index(channel)]

    def label(self, channel: Channel) -> str:
        """A channel's name in results, with its experiment if there are several."""
        return channel.name if len(self.case_of) == 1 else f"{channel.name} [{channel.experiment}]"

    def open_store(self, path: PathName | None, simulator: Adapter | None, seed: int) -> RunStore:
        """The store for this problem's runs."""
        names, conditions = self.input_names, [case.conditions for case in self.cases]
        own, channels = names[len(self.shared) :], {channel.name for channel in self.channels}
        if simulator is not None:
            examples = self.space.examples()
            for columns in dict.fromkeys(tuple(self.columns(case).items()) for case in self.cases):
                simulator.check_examples({name: examples[column] for name, column in columns}, self.input_shapes)
        return RunStore(path, simulator, names, conditions, seed, own=own, channels=channels, shapes=self.input_shapes)

    def inputs(self, case: Case, x: Any) -> dict[str, Any]:
        """What the simulator is given for this case at coordinates ``x``, with arrays still in their elements."""
        values = self.space.values(x)
        return {name: values[column] for name, column in self.columns(case).items()}

    def simulated(self, case: Case, output: Series, unknowns: Mapping[str, Any] | None = None) -> np.ndarray:
        """An output as loggers with these unknowns would record it, channel after channel. May raise ``NotCovered``."""
        unknowns = self.logger_start if unknowns is None else unknowns
        return np.concatenate([channel.expected(*channel.read(output), unknowns) for channel in case.channels])

    def check_noise_can_be_learnt(self, n_informed: int | None = None) -> None:
        """Ask for a tolerance where too few numbers were measured, beside the combinations that they inform."""
        few = self.size <= (min(len(self.space.names), _ENOUGH_SAMPLES) if n_informed is None else n_informed)
        unknown = [c.name for c in self.channels if not c.noise.has_size and (few or len(c.time) == 1)]
        if unknown:
            example = ", ".join(f"{name!r}: 0.1" for name in dict.fromkeys(unknown))
            raise JaxcalError(
                "There are too few measured numbers to learn the noise from. Give each a tolerance, as a standard "
                f"deviation in its own units: noise={{{example}}}."
            )

    def by_case(self, vectors: np.ndarray) -> list[np.ndarray]:
        """Split the last axis of the vector of all cases."""
        return [vectors[..., span] for span in self.spans]

    def residuals(self, simulated: Sequence[Any]) -> list[Any]:
        """The scaled errors of every case's simulated vectors."""
        return [self.residual_map.part(span)(values) for span, values in zip(self.spans, simulated, strict=True)]

    def loss(self, simulated: Sequence[np.ndarray], kept: Sequence[np.ndarray] | None = None) -> float:
        """The s-RMSE of every case's simulated vector, over all samples or over each channel's ``kept`` ones."""
        total = 0.0
        for i, c in enumerate(self.channels):
            error = simulated[c.case][c.span] - c.values
            error = error * self._loss_factors[c] if kept is None else error[kept[i]] * c.factor(c.values[kept[i]])
            total += np.square(error.clip(-HUGE, HUGE)).sum()
        return float(np.sqrt(total))

    def series(self, simulated: Sequence[np.ndarray]) -> pd.DataFrame:
        """One row per measured sample, with every case's simulated vector in the column ``best``."""
        parts = []
        for c in self.channels:
            columns = {"experiment": c.experiment, "channel": c.name, "time": np.nan if c.scalar else c.time}
            parts.append(pd.DataFrame(columns | {"measured": c.values, "best": simulated[c.case][c.span]}))
            if any(one.ignore for one in self.experiments.values()):
                starts = np.sort([start for start, _ in self.experiments[c.experiment].ignore])
                parts[-1]["resumes"] = np.r_[False, np.diff(np.searchsorted(starts, c.time)) > 0]
        return pd.concat(parts, ignore_index=True)

    @property
    def statement(self) -> dict[str, Any]:
        """All that the user stated, in parts that a message can name."""
        options = {f"the {name}": one for name, one in self._stated.items() if is_stated(one)}
        return options | {f"the experiment {name!r}": one for name, one in self.experiments.items()}

    def fingerprint(self) -> str:
        """An exact digest of the statement and its order, for states that are kept in coordinates and residuals."""
        order = [self.space.all_names, [*map(self.label, self.channels)]]
        # The user's own priors, constraints and noise models are known by what they do.
        draws = self.space.prior.draws(np.random.default_rng(0), 64)
        probes = [self.space.describe()["prior"].tolist(), np.float32(np.vstack([self.space.start, draws]))]
        for record in self.records:
            if own := record.stated.own:
                nearby = record.values + np.outer(
                    [0, 0.01, -0.01, 1], np.full(len(record.times), spread_of(record.values))
                )
                probes.append(np.float32(log_probs(own, record.values, nearby).sum(1)))
        pieces = pieces_of([self.statement, order, probes])
        return digest(b"\0".join(ascii(one).encode() if isinstance(one, str) else one.tobytes() for one in pieces))[1:]

    def _place(self, name: str, experiment: Experiment, parameters: dict[str, Any]) -> Case:
        stated = checked_parameters(experiment.parameters) if experiment.parameters else {}
        own, shapes = {}, shapes_of(stated)
        for key, one in stated.items():
            own[key], one = qualified(key, one, name)
            if key in self.shared or own[key] in parameters:
                raise JaxcalError(f"{key!r} is both shared and a parameter of {name!r}. Keep one of the two.")
            parameters[own[key]] = one
        known = dict.fromkeys(self.input_names, ()) | self.input_shapes
        for key, shape in (dict.fromkeys(stated, ()) | shapes).items():
            if known.get(key, shape) != shape:
                raise JaxcalError(f"{key!r} has another shape in {name!r} than elsewhere. Give it one shape.")
        self.input_shapes |= shapes
        for case in self.cases:
            if not own and not case.own and same_conditions(case.conditions, experiment.conditions):
                return case
        self.cases.append(Case(name, experiment.conditions, own))
        return self.cases[-1]

    def _add_logger(self, name: str, one: Experiment, parameters: dict[str, Any]) -> dict[str, dict[str, str]]:
        """For each channel, the names in results of its shift, gain and offset."""
        found: dict[str, dict[str, str]] = {channel: {} for channel in one.channels}
        stated = [("shift", c, one.shift) for c in one.channels if one.shift is not None and one.measured[c].ndim]
        stated += [(kind, c, prior) for kind in ("gain", "offset") for c, prior in getattr(one, kind).items()]
        for kind, channel, prior in stated:
            found[channel][kind] = column = f"shift[{name}]" if kind == "shift" else f"{kind}.{channel}[{name}]"
            if column not in self.case_of[name].logger:
                if column in parameters:
                    raise JaxcalError(f"{column!r} is both a parameter and an unknown of the logger. Rename the first.")
                parameters[column] = prior
                self.case_of[name].logger.append(column)
        return found

    def _shifts(self, column: str | None, experiment: Experiment) -> tuple[float, float]:
        if column is None:
            return 0.0, 0.0
        low, high = (self.space.values(x)[column] for x in (self.space.lower.clip(0), self.space.upper.clip(max=1)))
        if max(-low, high) >= (span := np.ptp(experiment.measured["time"])):
            raise JaxcalError(
                f"{column} reaches from {low:g} to {high:g}, but the log is only {span:g} long. Give a shorter shift "
                "in the units of its times, and move a clock that is far off with time_zero."
            )
        return min(low, 0.0), max(high, 0.0)

    def _add_channels(self, experiments: dict[str, Experiment], loggers: Any, weights: Any, noise: Any) -> None:
        names = list(dict.fromkeys(channel for one in experiments.values() for channel in one.channels))
        weight_of = {
            label: {**dict.fromkeys(names, 1.0), **_weights(weights, names), **_weights(one.weights, one.channels)}
            for label, one in experiments.items()
        }
        total = sum(weight_of[label][name] for label, one in experiments.items() for name in one.channels)
        for label, one in experiments.items():
            noises = {**noise_by_channel(noise, names), **noise_by_channel(one.noise, one.channels)}
            case = self.case_of[label]
            for name in (name for name in one.channels if weight_of[label][name]):
                kept, scalar, logger = ~np.isnan(one.measured[name]), not one.measured[name].ndim, loggers[label][name]
                time, values = np.zeros(1) if scalar else one.measured["time"][kept], one.measured[name][kept]
                stated, shifts = noises.get(name, Noise()), self._shifts(logger.get("shift"), one)
                if stated.model == "lognormal" and values.min() <= 0:
                    raise JaxcalError(f"{name!r} has values of 0 or less, so its noise is not log-normal. Use another.")
                span, share = slice(case.size, case.size + len(time)), weight_of[label][name] / total
                place = self.cases.index(case), span, one.axis
                case.channels.append(Channel(label, name, time, values, stated, share, *place, scalar, logger, shifts))
            if not case.channels:
                raise JaxcalError(f"Every channel of experiment {label!r} has weight 0. Raise one, or leave it out.")

    def _record(self, channel: Channel) -> Record:
        noise, power = channel.noise.stated, channel.weight / self._most_weight
        values, place = np.log(channel.values) if noise.in_logs else channel.values, (channel.case, channel.span)
        names, n_parameters = (channel.name, channel.experiment), int(self.uses[channel.case].sum())
        return Record(*place, channel.time, values, self.factors[channel], *names, noise, power, n_parameters)


def same_conditions(one: Any, other: Any) -> bool:
    """Equality of conditions, which may nest and hold arrays."""
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(same_conditions(one[key], other[key]) for key in one)
    return bool(np.array_equal(one, other))


def named_experiments(measured: Any) -> dict[str, Experiment]:
    listed = measured if isinstance(measured, list | tuple) else [measured]
    if not listed:
        raise JaxcalError("There is no measured data. Give a log, or a list of jaxcal.Experiment.")
    experiments = [one if isinstance(one, Experiment) else Experiment(one) for one in listed]
    names = [str(one.name or i + 1) for i, one in enumerate(experiments)]
    unique = [name if names.count(name) == 1 else f"{name} ({i + 1})" for i, name in enumerate(names)]
    return dict(zip(unique, experiments, strict=True))


def _weights(weights: Any, channels: Sequence[str]) -> dict[str, float]:
    if weights is None:
        return {}
    if not isinstance(weights, Mapping):
        raise JaxcalError(f"Give weights by channel, such as {{{channels[0]!r}: 2.0}}.")
    for name, weight in weights.items():
        if name not in channels:
            raise JaxcalError(f"weights names {name!r}, which is not a measured channel. {suggest(name, channels)}")
        if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
            raise JaxcalError(f"The weight of {name!r} is {weight!r}. Give a number of 0 or more.")
    return dict(weights)
