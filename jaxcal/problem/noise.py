"""What the user says about the noise."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

from jaxcal.errors import JaxcalError, check_choice, suggest
from jaxcal.model.noise.densities import NoiseModel
from jaxcal.model.noise.records import StatedNoise

_SETTINGS = {
    "auto": (),
    "known": ("sd",),
    "white": ("sd",),
    "ar1": ("sd", "rho"),
    "lognormal": ("sd", "rho"),
    "student": ("sd", "df"),
    "own": (),
}


@dataclass(frozen=True)
class Noise:
    """A channel's noise. Whatever is left out is learnt from the residual.

    Args:
        model: ``"auto"``, ``"white"`` (``"known"`` if ``sd`` is given), ``"ar1"``, ``"lognormal"`` or ``"student"``.
            By default it follows from the other arguments, and is ``"auto"`` without any.
        sd: The standard deviation in the channel's units. For log-normal noise it is that of the logarithm,
            and for Student's t it is the scale.
        rho: The correlation of one sample with the next.
        df: Student's degrees of freedom, 4 by default.
        own: A :class:`NoiseModel` of your own. It can also be given in place of a ``Noise``.
    """

    model: str = "auto"
    sd: float | None = None
    rho: float | None = None
    df: float | None = None
    own: NoiseModel | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        given = {name: value for name in ("sd", "rho", "df") if (value := getattr(self, name)) is not None}
        model = (
            str(self.model).lower().replace("-", "").replace("_", "").replace("(1)", "1").replace("studentt", "student")
        )
        if (model == "own") != (self.own is not None) and model != "auto":
            raise JaxcalError("Give a noise model of your own alone, as an object with log_prob and sample.")
        if self.own is not None:
            model = "own"
        elif model == "auto" and given:
            model = "student" if "df" in given else "ar1" if "rho" in given else "white"
        check_choice("noise model", model, _SETTINGS)
        for name, value in given.items():
            low, high = (-1, 1) if name == "rho" else (0, math.inf)
            if name not in _SETTINGS[model]:
                raise JaxcalError(f"The noise model {model!r} takes no {name}. Remove it, or choose another model.")
            if not (isinstance(value, Real) and low < float(value) < high):
                raise JaxcalError(f"The noise has {name} = {value!r}. Give a number above {low} and below {high}.")
        if model == "known" and self.sd is None:
            raise JaxcalError('Known noise needs its sd. Give one, or choose "white" to have it learnt.')
        object.__setattr__(self, "model", "white" if model == "known" else model)

    @property
    def has_size(self) -> bool:
        """Whether its size is stated, and so need not be learnt."""
        return bool(self.sd or self.own)

    @property
    def stated(self) -> StatedNoise:
        """As the error model takes it. Log-normal noise is Gaussian noise on the logarithms."""
        in_logs = self.model == "lognormal"
        model = self.model if not in_logs else "white" if self.rho is None else "ar1"
        return StatedNoise(model, self.sd, self.rho, self.df or 4.0, self.own, in_logs)


def noise_by_channel(stated: Any, channels: Sequence[str]) -> dict[str, Noise]:
    """Read ``noise=``: one statement for every channel, or a mapping from some channels to theirs."""
    if stated is None:
        return {}
    by_channel = isinstance(stated, Mapping) and (set(stated) & set(channels) or not set(stated) & _fields())
    if not by_channel:
        return dict.fromkeys(channels, _as_noise(stated))
    for name in set(stated) - set(channels):
        raise JaxcalError(f"noise names {name!r}, which is not a measured channel. {suggest(name, channels)}")
    return {name: _as_noise(one) for name, one in stated.items()}


def _fields() -> set[str]:
    return {field.name for field in fields(Noise)}


def _as_noise(stated: Any) -> Noise:
    if isinstance(stated, Noise):
        return stated
    if isinstance(stated, NoiseModel):
        return Noise(own=stated)
    if not isinstance(stated, Mapping):
        return Noise(stated) if isinstance(stated, str) else Noise(sd=stated)
    for key in set(stated) - _fields():
        raise JaxcalError(f"A noise model has no setting {key!r}. {suggest(key, _fields())}")
    return Noise(**stated)
