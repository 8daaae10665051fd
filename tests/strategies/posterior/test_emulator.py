import numpy as np

from jaxcal.model.noise_fit import StatedNoise, fit_noise
from jaxcal.numerics.precision import float64
from jaxcal.strategies.posterior.emulator import Sizes, fit_local_model


def test_with_too_many_runs_a_bad_one_among_the_good_is_kept_and_far_ones_go():
    rng, time = np.random.default_rng(0), np.linspace(0, 1, 50)
    near, cliff, far = rng.normal(0, 0.05, (60, 2)), [[0.1, 0.1]], 3 + rng.random((8, 2))
    points = np.vstack([[0, 0], near, cliff, far])
    residuals = points @ [np.ones(50), time] + rng.normal(0, 0.1, 50)
    residuals[61] += 500 * np.sin(9 * time)
    channels = [(slice(0, 50), fit_noise(residuals[0], time, StatedNoise("white"), 2))]
    with float64():
        fit = fit_local_model(points, residuals, np.arange(70), 0, channels, np.ones(2, bool), Sizes(64, 2, 24, 1))
    gp = fit.model.gp
    kept = np.isclose((points - gp.centre) @ gp.maps[0], gp.features[0][:, None]).all(-1).any(0)
    assert fit.remoteness.argmax() == 61
    assert kept[:62].all() and kept[62:].sum() == 2
