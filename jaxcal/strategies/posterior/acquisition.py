"""Where a round's runs go, within one mode. Points are in the mode's warped coordinates."""

import numpy as np
from scipy.spatial.distance import cdist

from jaxcal.strategies.posterior.modes import Mode
from jaxcal.strategies.posterior.sampling import MOST_TEMPERED, widened

_CANDIDATES = 400
_MODERATE = 10.0  # times the median error variance


def choose_runs(rng: np.random.Generator, mode: Mode, n: int) -> np.ndarray:
    """The peak, runs that most reduce the emulator's error, and plain draws, which test the emulator fairly."""
    posterior, draws, p = mode.posterior, mode.sample.draws, len(mode.sample.peak)
    if p > MOST_TEMPERED:  # with so many directions, any draws are about equally informative
        return np.vstack([mode.sample.peak, rng.permutation(np.unique(draws, axis=0))[: n - 1]])
    n_plain = max(n // (2 if posterior.near_failed.any() else 3), n - _CANDIDATES // 4)
    wider = widened(rng, posterior, draws, 1 + 1.5 / np.sqrt(p))
    candidates = np.vstack([mode.sample.peak, draws[: _CANDIDATES // 2], wider[: _CANDIDATES // 2]])
    covariances = [one.gp.covariance(candidates[:, one.used]) * one.error_scales.sum() for one in posterior.emulators]
    informative = candidates[_most_informative(np.array(covariances), candidates, n - n_plain)]
    return np.vstack([informative, _plain(rng, mode, n_plain, informative)])


def _plain(rng: np.random.Generator, mode: Mode, n: int, taken: np.ndarray) -> np.ndarray:
    """Distinct draws. Beside a failing region they crowd towards its edge, which the emulator's error cannot show."""
    draws = np.unique(mode.sample.draws[_CANDIDATES:], axis=0)
    draws = draws[cdist(draws, taken).all(1)]
    if mode.posterior.failing is None or n >= len(draws):
        return rng.permutation(draws)[:n]
    order = np.argsort(-mode.posterior.failing.chance(draws))
    return draws[order[np.arange(n) + (((np.arange(n) + 0.5) / n) ** 3 * (len(draws) - n)).astype(int)]]


def _most_informative(covariances: np.ndarray, candidates: np.ndarray, n: int) -> list[int]:
    """The first candidate, then one by one those that most reduce the emulator's error over all of them."""
    # A large error counts for no more than a moderate one, or a few stray candidates would take every run.
    variances = np.abs(np.einsum("eii->ei", covariances))
    scales = np.sqrt(variances + _MODERATE * np.median(variances.max(0)) + 1e-100)
    covariances = covariances / scales[:, :, None] / scales[:, None, :]
    floor = 1e-10 * np.abs(covariances).max() + 1e-100  # below this, a variance is rounding
    chosen, repeats = [0], np.zeros(len(candidates), bool)
    while len(chosen) < n:
        column = covariances[:, chosen[-1]] / np.sqrt(np.abs(covariances[:, chosen[-1], chosen[-1], None]) + floor)
        covariances -= column[:, :, None] * column[:, None, :]
        repeats |= (candidates == candidates[chosen[-1]]).all(1)
        variances = np.abs(np.einsum("eii->ei", covariances)) + floor
        gains = np.sum(np.einsum("eij,eij->ei", covariances, covariances) / variances, axis=0)
        chosen.append(int(np.argmax(np.where(repeats, -1, np.nan_to_num(gains)))))
    return chosen
