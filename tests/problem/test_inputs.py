"""Priors against SciPy, and what bad input is told."""

from types import SimpleNamespace

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxcal
from jaxcal.problem.parameters import Space
from jaxcal.problem.priors import marginal_of
from tests.workflow.toys import DECAY_BOUNDS, DECAY_TRUTH, TIME, calibrate, decay, noisy

MEASURED = noisy(decay(DECAY_TRUTH))
PRIORS = [
    ((2, 5), stats.uniform(2, 3)),
    (jaxcal.Parameter((1e-12, 1e-6), log=True), stats.loguniform(1e-12, 1e-6)),
    (stats.Normal(mu=1500, sigma=40), stats.norm(1500, 40)),
    *((prior, prior) for prior in (stats.lognorm(1, scale=10), stats.cauchy(), stats.beta(0.5, 2), stats.expon())),
    (dist.Gamma(2.0, 4.0), stats.gamma(2, scale=0.25)),
    (dist.Beta(2.0, 5.0), stats.beta(2, 5)),
    (dist.TruncatedNormal(1.0, 0.5, low=0.0), stats.truncnorm(-2, np.inf, 1, 0.5)),
    (dist.Uniform(-1.0, 3.0), stats.uniform(-1, 4)),
]


@pytest.mark.parametrize(("prior", "oracle"), PRIORS)
def test_a_tabulated_prior_has_the_quantiles_and_density_of_scipy(prior, oracle):
    space, levels = Space({"x": prior}), np.array([0.01, 0.2, 0.5, 0.9, 0.99])
    points = space.from_quantiles(levels[:, None])
    values = space.decode(points)[:, 0]
    np.testing.assert_allclose(oracle.cdf(values), levels, atol=1e-3)
    slopes = (space.decode(points + 1e-7)[:, 0] - values) / 1e-7
    np.testing.assert_allclose(space.prior.log_prob(points), oracle.logpdf(values) + np.log(slopes), atol=0.01)
    draws = space.decode(np.asarray(space.prior.sample(jax.random.key(0), (2000,)), float))[:, 0]
    assert stats.kstest(draws, oracle.cdf).pvalue > 0.01
    assert space.prior.log_prob(space.lower - 1e-3 * (1 + abs(space.lower))) == -np.inf


@given(low=st.floats(1e-15, 1e9), ratio=st.floats(1.001, 1e6), share=st.floats(0, 1), log=st.booleans())
def test_coordinates_map_back_and_never_leave_the_bounds(low, ratio, share, log):
    space = Space({"x": jaxcal.Parameter((low, low * ratio), log=log)})
    values = space.values(np.array([share]))
    assert low <= values["x"] <= low * ratio and space.allows(values)
    assert space.encode(values) == pytest.approx([share], abs=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": {"a": (3, 1)}}, "'a' has reversed bounds"),
        ({"parameters": {"a": (0, np.inf)}}, "finite"),
        ({"parameters": {"a": stats.norm(0, -1)}}, "Check its arguments"),
        ({"parameters": {"a": stats.norm}}, "Give its arguments"),
        ({"parameters": {"a": jaxcal.Parameter(stats.norm([0, 1]), shape=3)}}, "its prior has"),
        ({"parameters": {"a": stats.Normal(mu=[0, 1])}}, "several numbers"),
        ({"parameters": {"a": "wide"}}, r"Give \(low, high\)"),
        ({"parameters": {"a": jaxcal.Parameter((0, 1), log=True)}}, "positive lower bound"),
        ({"parameters": {"a": SimpleNamespace(log_prob=abs, sample=abs)}}, "SciPy or NumPyro"),
        ({"parameters": {("a", "k"): SimpleNamespace(log_prob=abs, sample=abs)}}, "joint density"),
        ({"parameters": {"a": 1.0}}, "Every parameter is fixed"),
        ({"start": {"A": 1}}, "Did you mean 'a'"),
        ({"start": {"a": 9}}, "from 0.5 to 3"),
        ({"budget": 0}, "at least 1"),
        ({"weights": {"Y": 1}}, "Did you mean 'y'"),
        ({"weights": {"y": 0}}, "weight 0"),
        ({"noise": "whte"}, "Did you mean 'white'"),
        ({"noise": {"y": {"sd": -1}}}, "above 0"),
        ({"noise": {"z": 0.1}}, "not a measured channel"),
        ({"noise": "lognormal", "measured": {"time": TIME, "y": -TIME}}, "0 or less"),
    ],
)
def test_bad_input_is_refused_before_any_run(options, message):
    with pytest.raises(jaxcal.JaxcalError, match=message):
        calibrate(pytest.fail, **{"parameters": DECAY_BOUNDS, "measured": MEASURED, **options})


@pytest.mark.parametrize(
    ("simulate", "message", "most_runs"),
    [
        (lambda p: {"time": TIME, "speed": TIME}, "no channel 'y'.*'speed'", 10),
        (lambda p: {"time": TIME, "y": TIME * 1j}, "'y' is text, complex", 10),
        (lambda p: 1 / 0, "(?s)failed in each.*Traceback.*ZeroDivisionError", 10),
        (lambda p: {"time": TIME[:9], "y": TIME[:9] * p["a"]}, "ended early", 10),
        (lambda p: {"time": TIME, "y": TIME}, "same series", 10),
    ],
)
def test_a_hopeless_simulator_stops_the_study_early(simulate, message, most_runs):
    calls = []
    with pytest.raises(jaxcal.JaxcalError, match=message):
        calibrate(lambda p: calls.append(p) or simulate(p), DECAY_BOUNDS, MEASURED, budget=200)
    assert len(calls) <= most_runs


def test_a_bad_told_output_leaves_its_job_pending():
    with jaxcal.Study(DECAY_BOUNDS, MEASURED, goal="fit") as study:
        (job,) = study.ask()
        with pytest.raises(jaxcal.JaxcalError, match="no channel 'y'"):
            study.tell(job.id, {"time": TIME, "speed": TIME})
        assert study.pending == [job]
        study.tell(job.id, decay(job.request.inputs))
        assert study.result().best == job.request.inputs


@pytest.mark.parametrize(
    ("prior", "oracle"),
    [
        (jaxcal.Parameter((1, 8), integer=True), stats.randint(1, 9)),
        (jaxcal.Parameter((1, 50), integer=True, log=True), stats.zipfian(1, 50)),
        (stats.poisson(3), stats.poisson(3)),
        (dist.Binomial(6, 0.3), stats.binom(6, 0.3)),
        (uneven := stats.rv_discrete(values=([1, 2, 4, 16], [0.1, 0.2, 0.3, 0.4])), uneven),
    ],
)
def test_a_discrete_prior_gives_each_whole_number_its_probability(prior, oracle):
    space = Space({"n": prior})
    points = space.design(4096, 0)
    shares = space.table(points)["n"].value_counts(normalize=True)
    np.testing.assert_allclose(shares, oracle.pmf(shares.index), atol=1e-3)
    x = points[:9]
    masses = np.exp(space.prior.log_density(x)) * [space.domain.widths(one)[0] for one in x]
    np.testing.assert_allclose(masses, oracle.pmf(space.table(x)["n"]), rtol=1e-5)
    assert type(space.values(space.start)["n"]) is int
    assert not space.allows({"n": 2.5})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("base", "exact"), [(dist.Uniform(), stats.uniform(5, 2)), (dist.Exponential(), stats.weibull_max(1, 7, 2))]
)
def test_a_transformed_numpyro_prior_is_tabulated_within_its_support(base, exact):
    prior = dist.TransformedDistribution(base, dist.transforms.AffineTransform(7.0, -2.0))
    found, wanted = (marginal_of("a", one, log=False) for one in (prior, exact))
    assert found.support == wanted.support and found.quantiles.max() <= 7
    np.testing.assert_allclose(found.quantiles[80:-80], wanted.quantiles[80:-80], rtol=1e-3, atol=1e-3)


def test_a_joint_prior_of_numpyro_has_the_density_of_scipy_and_constraints_keep_it_normalised():
    mean, covariance = np.array([1.0, 1.0]), np.array([[1.0, 0.6], [0.6, 1.0]])
    whole = Space({("a", "b"): stats.multivariate_normal(mean, covariance)})
    half = Space({("a", "b"): dist.MultivariateNormal(mean, covariance)}, constraints=["a > b"])
    values = {"a": np.array([2.0, 0.5, 0.0]), "b": np.array([1.0, -1.0, 1.0])}
    exact = stats.multivariate_normal(mean, covariance).pdf(np.column_stack(list(values.values())))
    for space, factors in ((whole, [1, 1, 1]), (half, [2, 2, 0])):
        area = np.prod(space.decode(np.ones(2)) - space.decode(np.zeros(2)))
        np.testing.assert_allclose(np.exp(space.prior.log_density(space.encode(values))) / area, exact * factors, 0.03)
