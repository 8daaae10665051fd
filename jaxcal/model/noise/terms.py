"""The terms whose sum is a channel's error, once its growth is divided out, and their prior.

White noise is always there. Each other term is present or not, and has a size relative to the white noise. The first
ones are stationary, and are given by their spectra. The last ones are fixed shapes with random amplitudes.
"""

from typing import NamedTuple

import numpy as np

MEMORY, DRIFT, SMOOTH, BAND, SHARED, SHARED_SMOOTH, OFFSET, GAIN, GAIN_DRIFT, HUM, SECOND_HUM = range(11)
"""The shared terms are common to records with equal times."""

N_SPECTRAL = OFFSET
SLOW = [DRIFT, SMOOTH, BAND, SHARED_SMOOTH]
CHANCES = np.array([0.25, 0.1, 0.06, 0.05, 0.25, 0.15, 0.15, 0.08, 0.05, 0.1, 0.1])
TERM_OF_SHAPE = np.array([OFFSET, GAIN, *[GAIN_DRIFT] * 4, HUM, HUM, SECOND_HUM, SECOND_HUM])

SIZE_SD = 2.5  # of the logarithm of a size
_OWN_SIZE_SD = 1.2  # the part of that by which channels differ
_LEVEL_TOO = 0.8  # the chance of an offset, beside a slow error that is larger than the noise
_LONGEST_MEMORY = 40  # samples; anything longer is drift


class Terms(NamedTuple):
    """Draws of one channel's terms."""

    present: np.ndarray  # (n, n_terms), bool
    log_size: np.ndarray  # (n, n_terms): of a term's sd over the white noise's
    form: np.ndarray  # (n, n_terms, 2), in [0, 1]: its length or frequency, and its smoothness or width
    growth: np.ndarray  # (n,): a position among the candidates
    log_white: np.ndarray  # (n,): of the white noise's sd

    @property
    def variances(self) -> np.ndarray:
        """Of each term, over that of the white noise."""
        return self.present * np.exp(2 * self.log_size)

    def take(self, rows: np.ndarray) -> "Terms":
        return Terms(*(part[rows] for part in self))


def lengths(terms: Terms, n_samples: float) -> np.ndarray:
    """Of each spectral term, in samples. For a band it is one over its frequency, in radians for each sample."""
    longest = max(n_samples / 2, 2.0)
    short = np.clip(n_samples / 8, 1.0, _LONGEST_MEMORY)
    low = np.array([0.4, short, 0.5, 0.32, 0.05, 0.5])
    high = np.array([short, longest, longest / 2, longest / 6 + 0.4, longest, longest / 2])
    return low * (high / low) ** terms.form[:, :N_SPECTRAL, 0]


def spectra(terms: Terms, frequencies: np.ndarray, n_samples: float) -> np.ndarray:
    """Each spectral term's shape ``(n, n_spectral, n_frequencies)``, at radians for each sample. Absent ones are 1."""
    rows, kinds = np.nonzero(terms.present[:, :N_SPECTRAL])
    length, other = lengths(terms, n_samples)[rows, kinds, None], terms.form[rows, kinds, 1:]
    is_band, is_smooth = (kinds == BAND)[:, None], ((kinds == SMOOTH) | (kinds == SHARED_SMOOTH))[:, None]
    # With this warp, the spectrum of order 1 is that of AR(1) noise.
    warped = np.maximum(2 * np.sin(np.minimum(frequencies, np.pi) / 2), frequencies * 2 / np.pi)
    distance = np.where(is_band, (frequencies * length - 1) * 2 * 15**other, warped * length)
    shapes = np.ones((len(terms.present), N_SPECTRAL, len(frequencies)))
    shapes[rows, kinds] = (1 + distance**2) ** -np.where(is_smooth, 2 + 4 * other, 1 + is_band * 0.5)
    return shapes


def shapes_of(times: np.ndarray, simulated: np.ndarray, hums: np.ndarray) -> np.ndarray:
    """The errors that an offset, a gain, a gain that drifts, and hum at two angular frequencies would make.

    The last are left out where there is no hum.
    """
    waves, since = np.arange(1, 5)[:, None], times - times[0]
    drifts = np.cos(np.pi * waves * since / (since[-1] or 1.0)) / waves
    hum = [wave(rate * since) * (rate > 0) for rate in hums.tolist() for wave in (np.cos, np.sin)]
    return np.vstack([np.ones(len(times)), simulated, drifts * simulated, *hum])


def log_prior(terms: Terms, chances: np.ndarray, others: np.ndarray, has_levels: bool) -> np.ndarray:
    """Of the terms' presence and sizes. A term that other channels have is likelier, and of about their size.

    ``others`` is ``(3, n, n_terms)``: how many channels could have each term, how many do, and their summed log sizes.
    """
    could, have, total = others
    chance = np.where(chances > 0, (chances + have * np.minimum(100 * chances, 1)) / (1 + could), 0)
    precision = 1 / (SIZE_SD**2 - _OWN_SIZE_SD**2) + have / _OWN_SIZE_SD**2
    mean, variance = total / _OWN_SIZE_SD**2 / precision, 1 / precision + _OWN_SIZE_SD**2
    if has_levels:  # a model that misses the shapes of several records is likely to miss their levels by as much
        slow, is_level = terms.variances[:, DRIFT:SHARED].sum(1, keepdims=True), np.arange(len(chances)) == OFFSET
        follows = (slow > 1) & is_level
        chance = np.where(follows, np.maximum(chance, _LEVEL_TOO * chances / CHANCES), chance)
        mean, variance = (
            np.where(follows, np.log(slow + 1e-300) / 2, mean),
            np.where(follows, _OWN_SIZE_SD**2, variance),
        )
    size = -((terms.log_size - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2
    return np.where(terms.present, np.log(chance + 1e-300) + size, np.log1p(-chance)).sum(1)
