import jax
import numpy as np
from jax.test_util import check_grads

from jaxcal.examples import braking

THETA = np.array(list(braking.TRACK_INPUTS.values()))


def test_the_channels_agree_with_kinematics():
    run = {name: np.asarray(values, float) for name, values in braking.simulate(braking.TRACK_INPUTS).items()}
    time, ego, target = run["time"], run["ego_speed"] / 3.6, run["target_speed"] / 3.6
    np.testing.assert_allclose(np.gradient(run["gap"], time), target - ego, atol=0.02)
    np.testing.assert_allclose(np.trapezoid(run["ego_accel"], time), -THETA[0] / 3.6, rtol=1e-3)
    np.testing.assert_allclose(np.gradient(target, time)[(time > 1.3) & (time < 2.3)], THETA[2], rtol=1e-2)
    assert 0 < run["gap"][-1] < 5


def test_derivatives_equal_finite_differences():
    with jax.enable_x64(True):
        check_grads(jax.jit(braking.series), (THETA,), order=1, modes=["fwd"], eps=1e-6, atol=1e-4, rtol=1e-4)


def test_the_track_record_has_the_stated_noise():
    clean = braking.simulate(braking.TRACK_INPUTS)
    records = [braking.track_record(seed, perturbed=False) for seed in range(40)]
    for name, sd in braking.TRACK_NOISE.items():
        noise = np.array([record[name] - np.asarray(clean[name]) for record in records]) / sd
        np.testing.assert_allclose(noise.std(), 1, atol=0.06)
        np.testing.assert_allclose(np.mean(noise[:, 1:] * noise[:, :-1]) / noise.var(), 0.8, atol=0.02)
    assert np.abs(braking.track_record()["ego_accel"] - records[0]["ego_accel"]).max() > 0.2


def test_the_priors_are_cut_to_the_design_box():
    for name, prior in braking.PRIORS.items():
        np.testing.assert_allclose([*prior.support(), prior.mean()], [*braking.BOUNDS[name], braking.NOMINAL[name]])
