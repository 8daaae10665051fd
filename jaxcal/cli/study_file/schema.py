"""The keys of a study file, and a plain message for each way in which a file can break them."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from jaxcal.data.files import encoding_of
from jaxcal.errors import JaxcalError, suggest

MAX_BYTES = 10_000_000

Pair = Annotated[list[float], Field(min_length=2, max_length=2)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Finite = Annotated[float, Field(allow_inf_nan=False)]


def _by_name(names: Any) -> Any:
    """A list of columns keeps their names."""
    names = [names] if isinstance(names, str) else names
    return {str(name): name for name in names} if isinstance(names, list) else names


Columns = Annotated[dict[str, str], BeforeValidator(_by_name)]


class StrictSection(BaseModel):
    model_config = ConfigDict(strict=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                misplaced = key in StudySchema.model_fields and cls is not StudySchema
                remedy = "Move it above the first [section]." if misplaced else suggest(key, cls.model_fields)
                dotted = " A name with a dot in it needs quotes." * (cls is ParameterSection and not misplaced)
                raise ValueError(f"unknown key {key!r}. {remedy}{dotted * isinstance(given[key], list | dict)}")
        return given


def _as_varies(given: Any) -> Any:
    if not isinstance(given, int | float):
        raise ValueError(f"give true, or the scale of the spread as a number, not {given!r:.60}.")
    return given


class ParameterSection(StrictSection):
    prior: str | None = None
    bounds: Pair | None = None
    value: Finite | None = None
    start: Any = None
    log: bool = False
    integer: bool = False
    periodic: bool = False
    varies: Annotated[Any, AfterValidator(_as_varies)] = False
    choices: list[Any] | dict[str, float] | None = None
    mean: Finite | None = None
    sd: Positive | None = None
    median: Positive | None = None
    sigma: Positive | None = None
    mode: Finite | None = None
    shape: list[int] | Positive | None = None  # of an array, or else of a gamma prior
    scale: Positive | None = None
    a: Positive | None = None
    b: Positive | None = None
    n: Annotated[int, Field(ge=1)] | None = None
    p: Annotated[float, Field(gt=0, lt=1)] | None = None


class JointSection(StrictSection):
    """A multivariate normal prior."""

    names: list[str]
    mean: list[Finite]
    covariance: list[list[Finite]]


def _as_section(given: Any) -> Any:
    if isinstance(given, str):
        raise ValueError(f"{given!r} is text. Give [low, high], a number or a table, without quotes.")
    if isinstance(given, list) and given and all(isinstance(one, str) for one in given):
        raise ValueError(f"give two numbers, [low, high], or write {{ choices = {given} }}.")
    return given if isinstance(given, Mapping) else {"bounds" if isinstance(given, list) else "value": given}


StatedPrior = Annotated[ParameterSection, BeforeValidator(_as_section)]
Parameters = dict[str, StatedPrior]

_OPTIONS = {
    "python": {"jax"},
    "command": {"templates", "files", "output", "time", "postprocess"},
    "fmu": {"outputs", "start_time", "stop_time", "step", "interface", "tolerance", "files", "description"},
    "manual": set(),
}


class SimulatorSection(StrictSection):
    python: str | None = None
    command: list[str] | None = None
    fmu: str | None = None
    manual: bool = False
    version: str | None = None
    jax: bool = False
    templates: dict[str, str] = {}
    files: list[str] = []
    output: str = ""
    time: str = ""
    postprocess: str | list[str] = []
    outputs: list[str] = []
    start_time: Finite = 0.0
    stop_time: Finite = 0.0
    step: Positive = 1.0
    interface: str = ""
    tolerance: Positive = 1.0
    description: str = ""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = [kind for kind in _OPTIONS if getattr(self, kind)]
        if len(kinds) != 1:
            raise ValueError('give exactly one of python = "model.py:simulate", command, fmu and manual = true.')
        for key in set(self.options) - _OPTIONS[kinds[0]] - {"version"}:
            raise ValueError(f"{key!r} does not go with {kinds[0]!r}. Remove it.")
        return self

    @property
    def options(self) -> dict[str, Any]:
        """The keys that were given beside the kind. The adapters have the defaults of the others."""
        return self.model_dump(exclude_unset=True, exclude=set(_OPTIONS))


class UnitsSection(StrictSection):
    file: str | None = None
    simulator: str


def _as_units(given: Any) -> Any:
    if isinstance(given, list) and len(given) == 2:
        return {"file": given[0], "simulator": given[1]}
    return {"simulator": given} if isinstance(given, str) else given


class LogSection(StrictSection):
    """What an experiment and a scenario share: conditions, and a file that may hold inputs."""

    file: str | None = None
    name: Annotated[str, AfterValidator(lambda name: " ".join(name.split()))] | None = None
    specimen: str | int | None = None
    time: str | None = None
    inputs: Columns = {}
    hold: list[str] = []
    units: dict[str, Annotated[UnitsSection, BeforeValidator(_as_units)]] = {}
    missing: Any = None
    window: list[Any] | None = None
    time_zero: Any = None
    time_format: str | None = None
    time_step: Positive | None = None
    group: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    conditions: dict[str, Any] = {}


class ScenarioSection(LogSection):
    experiment: str | None = None

    @model_validator(mode="after")
    def _has_inputs(self) -> Self:
        if bool(self.file) != bool(self.inputs):
            raise ValueError("a scenario's file and its inputs go together. Give both, or neither.")
        return self


class ExperimentSection(LogSection):
    role: Literal["calibration", "validation"] = "calibration"
    accept: dict[str, dict[str, float]] = {}
    channels: Columns | None = None
    targets: dict[str, Finite] = {}
    parameters: Parameters = {}
    noise: Any = None
    weights: dict[str, float] | None = None
    shift: StatedPrior | None = None
    gain: Parameters = {}
    offset: Parameters = {}
    by: str | None = None
    by_conditions: Columns = {}
    ignore: list[Annotated[list[Any], Field(min_length=2, max_length=2)]] = []

    @model_validator(mode="after")
    def _has_data(self) -> Self:
        if (self.by_conditions and not self.by) or (self.by and (self.targets or not self.file)):
            raise ValueError('by splits a file into experiments, as in by = "Subject". It takes no targets.')
        for name in set(self.by_conditions) & {*self.conditions, *self.inputs}:
            raise ValueError(f"{name!r} is in by_conditions, and is also a condition or an input. Remove one.")
        if not self.file and (self.channels or self.inputs or not self.targets):
            raise ValueError('its file is missing. Add file = "log.csv", or give only targets = { peak = 3.0 }.')
        return self


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, Mapping) else given


class ReportSection(StrictSection):
    x: str | dict[str, str] | None = None


class StudySchema(StrictSection):
    budget: Annotated[int, Field(ge=1)] | Literal["unlimited"] | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    workers: Annotated[int, Field(ge=1)] | str | dict[str, Any] = 1
    timeout: Positive | None = None
    method: str | dict[str, Any] | None = None
    loss: str | None = None
    runs: str | None = None
    emulator: str | None = None
    noise: Any = None
    weights: dict[str, float] | None = None
    simulator: SimulatorSection | None = None
    constraints: list[str] = []
    parameters: Parameters = {}
    joint_prior: Annotated[list[JointSection], BeforeValidator(_as_list)] = []
    experiment: Annotated[list[ExperimentSection], BeforeValidator(_as_list)] = []
    scenario: Annotated[list[ScenarioSection], BeforeValidator(_as_list)] = []
    quantities: dict[str, str] = {}
    report: ReportSection = ReportSection()


def read_schema(path: Path) -> StudySchema:
    """Parse and check a study file, without opening anything that it names."""
    if not path.is_file():
        raise JaxcalError(f"There is no study file {path}. Check the path, or write one with: jaxcal init LOG")
    if path.stat().st_size > MAX_BYTES:
        raise JaxcalError(f"{path} is over the limit of {MAX_BYTES:,} bytes for a study file. Is it the log?")
    content = path.read_bytes()
    try:
        text = content.decode(encoding_of(content) or "utf-8")
        return StudySchema.model_validate(tomllib.loads("\n".join(text.splitlines())))
    except ValidationError as error:
        faults = {_place(fault["loc"]): _explain(fault) for fault in reversed(error.errors())}
        lines = [f"{path}: {place}{': ' * bool(place)}{cause}" for place, cause in reversed(faults.items())]
        raise JaxcalError("\n".join(lines[:5])) from None
    except (ValueError, RecursionError) as error:
        raise JaxcalError(
            f'{path} is not valid TOML: {error}. Put text in straight "quotes", and write paths with / and '
            "decimals with a point."
        ) from None


def _place(location: tuple[int | str, ...]) -> str:
    if location and location[0] in ("budget", "workers", "method"):  # what follows names a member of their union
        location = location[:1]
    return "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in location).removeprefix(".")


def _explain(fault: Mapping[str, Any]) -> str:
    match fault["type"]:
        case "value_error":
            return str(fault["ctx"]["error"])
        case "missing":
            return "this is missing. Add it."
        case "too_short" | "too_long":
            return f"give two numbers, [low, high], not {fault['input']!r:.60}."
        case "model_type" | "dict_type":
            return f"give a table of keys, not {fault['input']!r:.60}."
    rule = fault["msg"].removeprefix("Input ").replace("a valid string", "text in quotes")
    return f"{rule}, not {fault['input']!r:.60}."
