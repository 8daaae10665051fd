"""Integers, choices, periods, joint priors and constraints, from the statement to the result."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

import jaxcal
from benchmarks.problems.exact_posteriors import CASES, LAWS, TIME, cascade, decay
from jaxcal import Experiment, JaxcalError, Parameter
from jaxcal.data.files import to_json
from jaxcal.model.domain import Domain, circular_mean
from jaxcal.workflow.result.files import result_json

QUIET = {"progress": False}
WHITE = {"noise": jaxcal.Noise("white", sd=0.3)}


def series(values):
    return {"time": TIME, "y": values + 0 * TIME}


def noisy(values, sd, seed=0):
    return series(values + np.random.default_rng(seed).normal(0, sd, len(TIME)))


@pytest.mark.parametrize("name", CASES)
def test_the_posterior_is_the_exact_one(name):
    case = CASES[name]
    results = {seed: case.calibrate(seed=seed) for seed in (3, 4, 5)}  # rounding alone changes one study's path
    assert np.median([result.n_runs for result in results.values()]) < 120
    errors = pd.DataFrame([case.errors(result, seed=seed) for seed, result in results.items()])
    for parameter, error in errors.median().items():
        assert error < (0.05 if parameter in results[5].probabilities else 0.12), parameter
    for result in results.values():
        assert result.converged and not result.runs.duplicated().any()
        assert all(holds(result.runs).all() and holds(result.draws).all() for holds in case.constraints)


def test_whole_numbers_that_fit_equally_well_share_the_posterior_by_their_volume():
    """Only n * k shows, so each n has a range of k in proportion to 1 / n."""
    parameters = {"n": Parameter((2, 7), integer=True), "k": (0.1, 2)}
    study = (lambda p: series(p["n"] * p["k"] * TIME), parameters, noisy(3 * TIME, 0.3))
    shares = np.mean([jaxcal.calibrate(*study, seed=seed, **QUIET).probabilities["n"] for seed in range(3)], axis=0)
    np.testing.assert_allclose(shares, special.softmax(-np.log(np.arange(2, 8))), atol=0.03)


def test_choices_alone_are_enumerated():
    levels, slopes = {"low": 0.0, "high": 0.05}, [0.0, 0.004, 0.1]
    parameters = {"level": Parameter(choices=list(levels)), "slope": Parameter(choices=slopes)}
    measured = noisy(0.03, 0.3)
    result = jaxcal.calibrate(
        lambda p: series(levels[p["level"]] + p["slope"] * TIME), parameters, measured, **WHITE, **QUIET
    )
    logs = [[stats.norm.logpdf(measured["y"], a + b * TIME, 0.3).sum() for b in slopes] for a in levels.values()]
    assert (result.converged, result.n_runs) == (True, 6)
    np.testing.assert_allclose(result.probabilities["level"], special.softmax(logs).sum(1), atol=1e-3)
    np.testing.assert_allclose(result.probabilities["slope"], special.softmax(logs).sum(0), atol=1e-3)
    assert result.log_evidence == pytest.approx(special.logsumexp(logs) - np.log(6))


def test_a_prior_of_ones_own_is_followed_and_never_left():
    class Triangle:
        def sample(self, rng, n):
            return np.sort(rng.random((n, 2)), axis=1)

        def log_density(self, values):
            low, high = values.T
            return np.where((low >= 0) & (low < high) & (high <= 1), np.log(2), -np.inf)

    measured = noisy(0.5, 0.3)
    result = jaxcal.calibrate(lambda p: series(p["low"]), {("low", "high"): Triangle()}, measured, **WHITE, **QUIET)
    low = np.linspace(0, 1, 2001)
    weights = (1 - low) * stats.norm.pdf(low, measured["y"].mean(), 0.3 / np.sqrt(len(TIME)))
    assert result.draws["high"].mean() == pytest.approx((1 + np.average(low, weights=weights)) / 2, abs=0.015)
    for table in (result.runs, result.draws, result.prior_draws):
        assert np.isfinite(Triangle().log_density(table.to_numpy())).all()


@pytest.mark.parametrize("constraints", [["a + b <= 1"], ["a**2 + b**2 < 0.6"], ["a + b < 1", "a < 2 * b"]])
def test_a_fit_ends_on_the_constraints_that_hold_it_back(constraints):
    def simulate(p):
        return series(p["a"] * np.sin(TIME) + p["b"] * np.cos(TIME / 3) + p["c"] ** 2)

    def values(x):
        return dict(zip("abc", x, strict=True))

    measured = simulate({"a": 0.95, "b": 0.4, "c": 0.5})
    result = jaxcal.fit(simulate, dict.fromkeys("abc", (0, 1)), measured, constraints=constraints, **QUIET)
    margins = [" - (".join(text.replace("=", "").split("<")[::-1]) + ")" for text in constraints]
    exact = optimize.minimize(
        lambda x: np.mean((simulate(values(x))["y"] - measured["y"]) ** 2),
        [0.2, 0.3, 0.5],
        constraints=[{"type": "ineq", "fun": lambda x, text=text: eval(text, values(x))} for text in margins],
        tol=1e-12,
    )
    np.testing.assert_allclose(list(result.best.values()), exact.x, atol=2e-3)
    assert all(result.runs.eval(text).all() for text in constraints)


@settings(max_examples=4, derandomize=True, deadline=None)
@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from(["sum", "product"]), st.integers(1, 5))
def test_a_search_of_a_lattice_finds_the_truth_with_no_run_repeated_or_forbidden(m, n, law, workers):
    def simulate(p):
        assert (type(p["m"]), type(p["n"])) == (int, int)
        return series(np.sqrt(p["m"]) * TIME + (p["n"] + TIME if p["law"] == "sum" else p["n"] * np.sin(TIME)))

    whole, truth = Parameter((1, 9), integer=True), {"m": m, "n": n, "law": law}
    parameters = {"m": whole, "n": whole, "law": Parameter(choices=["sum", "product"])}
    with jaxcal.Study(parameters, simulate(truth), goal="fit", constraints=[f"m + n <= {m + n + 1}"]) as study:
        while jobs := study.ask(workers):
            for job in jobs[::-1]:
                study.tell(job.id, simulate(job.request.inputs))
        result = study.result()
    assert (result.best, result.converged) == (truth, True)
    assert not result.runs.duplicated().any()
    assert (result.runs["m"] + result.runs["n"] <= m + n + 1).all()


def test_a_fit_crosses_the_end_of_a_period():
    parameters = {"phase": Parameter((0, 360), periodic=True, start=20)}
    wave = lambda p: series(np.sin(TIME + np.radians(p["phase"])))  # noqa: E731
    result = jaxcal.fit(wave, parameters, noisy(wave({"phase": 340})["y"], 0.01), **QUIET)
    assert result.best["phase"] == pytest.approx(340, abs=0.3)
    assert result.n_runs < 12


def test_a_budget_that_leaves_an_option_untried_gives_no_probabilities():
    result = CASES["choice"].calibrate(seed=0, budget=12)
    assert not result.converged
    assert result.findings[0].details["reason"] == "untried"
    assert "probabilities" not in [one.kind for one in result.findings]


def test_a_random_simulator_takes_them_too():
    """The mean of the output is sufficient, so the exact posterior is a sum over the cells."""
    offsets = {"a": 0.0, "b": 0.6, "c": 0.15}

    def simulate(p, seed):
        return noisy(0.2 * p["n"] + offsets[p["kind"]], 1.0, seed)

    parameters = {"n": Parameter((0, 6), integer=True), "kind": Parameter(choices=list(offsets))}
    measured, constraints = noisy(0.7, 1.0, seed=1), ["n != 3"]
    result = jaxcal.calibrate(simulate, parameters, measured, constraints=constraints, budget=500, **QUIET)
    means = 0.2 * np.arange(7)[:, None] + list(offsets.values())
    exact = stats.norm.pdf(measured["y"].mean(), means, len(TIME) ** -0.5) * (np.arange(7) != 3)[:, None]
    np.testing.assert_allclose(result.probabilities["kind"], exact.sum(0) / exact.sum(), atol=0.08)
    assert 3 not in {*result.runs["n"], *result.draws["n"]}


@pytest.fixture(scope="module")
def mixed():
    def simulate(p):
        if p["law"] == "swinging":
            raise ValueError("not implemented")
        return series(cascade(p) + 3 * decay(p) + np.sin(TIME + p["phase"]))

    parameters = {
        "k": (0.5, 4),
        "n": Parameter((1, 8), integer=True),
        "law": Parameter(choices=["first order", "hyperbolic", "swinging"]),
        "phase": Parameter((0, 2 * np.pi), periodic=True, start=1),
        "solver": Parameter(choices=["rk4"]),
    }
    measured = noisy(simulate({"k": 1.5, "n": 4, "law": "hyperbolic", "phase": 0})["y"], 0.3)
    return jaxcal.calibrate(simulate, parameters, measured, **QUIET)


def test_a_result_holds_the_values_themselves(mixed, tmp_path):
    assert mixed.converged
    assert (mixed.best["n"], type(mixed.best["n"]), mixed.best["solver"]) == (4, int, "rk4")
    assert mixed.probabilities["law"].index.tolist() == ["first order", "hyperbolic", "swinging"]
    assert mixed.probabilities["law"]["swinging"] == 0
    phase = mixed.parameters.loc["phase"]
    assert phase["sd"] < 0.1 < np.ptp(mixed.draws["phase"])
    assert mixed.draws["phase"].between(0, 2 * np.pi).all()

    mixed.save(tmp_path / "result.npz")
    loaded = jaxcal.load_result(tmp_path / "result.npz")
    for table in ("draws", "runs", "parameters"):
        pd.testing.assert_frame_equal(getattr(loaded, table), getattr(mixed, table))
    assert str(loaded.summary()) == str(mixed.summary())
    written = json.loads(to_json(result_json(loaded)))
    assert written["probabilities"]["law"] == mixed.probabilities["law"].to_dict()
    assert set(mixed.to_arviz().posterior["law"].values.flat) <= set(LAWS)
    assert mixed.predict(n_runs=4)["y"].notna().all(axis=None)


def test_the_report_words_and_draws_them(mixed, tmp_path):
    assert "The probabilities of law are" in mixed.report(tmp_path / "report.html").read_text()
    panels = mixed.plot("posterior").axes
    np.testing.assert_allclose([bar.get_width() for bar in panels[2].patches], mixed.probabilities["law"])
    assert np.ptp(panels[3].get_xlim()) < 1


def test_an_experiment_has_its_own_choice_beside_a_loggers_unknown():
    def simulate(p):
        return series(3 * decay(p))

    truths = {"cold": "swinging", "warm": "first order"}
    own = {"law": Parameter(choices=list(truths.values()))}
    tests = [
        Experiment(
            noisy(simulate({"k": 2, "law": law})["y"] + 0.2, 0.05), parameters=own, name=name, offset={"y": (-1, 1)}
        )
        for name, law in truths.items()
    ]
    result = jaxcal.calibrate(simulate, {"k": (1, 4)}, tests, **QUIET)
    assert {name: result.best[f"law[{name}]"] for name in truths} == truths
    assert result.draws["offset.y[cold]"].mean() == pytest.approx(0.2, abs=0.03)


def test_a_new_constraint_keeps_the_runs_that_meet_it(tmp_path):
    parameters, measured = (
        {"k": (0.5, 4), "n": Parameter((1, 8), integer=True)},
        noisy(cascade({"k": 1.5, "n": 5}), 0.05),
    )
    options = {"store": tmp_path, **QUIET}
    first = jaxcal.fit(lambda p: series(cascade(p)), parameters, measured, **options)
    second = jaxcal.fit(lambda p: series(cascade(p)), parameters, measured, constraints=["n < 5"], **options)
    assert (first.best["n"], second.best["n"]) == (5, 4)
    assert not second.runs.duplicated().any()


def never(p):
    raise AssertionError("no run should be made")


@pytest.mark.parametrize(
    ("parameters", "options", "message"),
    [
        ({"b": (2, 3)}, {"constraints": ["a > b"]}, r"None of .* met the constraints \(a > b\)"),
        ({"b": (0, 1)}, {"constraints": [lambda p: p["a"] == p["b"]]}, "For an equality"),
        ({"b": (0, 1)}, {"constraints": ["a > b"], "start": {"a": 0.1, "b": 0.2}}, "breaks a constraint"),
        ({}, {"constraints": ["aa > 0"]}, "unknown name 'aa'. Did you mean 'a'"),
        ({}, {"constraints": [lambda p: p["aa"] > 0]}, "unknown name 'aa'"),
        ({}, {"constraints": [lambda p: p["a"] - 1]}, "not true or false"),
        ({"b": Parameter(choices=[])}, {}, "List 1 to 64"),
        ({"b": Parameter(choices=["x", "x"])}, {}, "twice"),
        ({"b": Parameter(choices=[np.sin, np.cos])}, {}, "texts or numbers"),
        ({"b": Parameter(choices={"x": 1, "y": -1})}, {}, "positive"),
        ({"b": Parameter(choices=["x", "y"], start="z")}, {}, "one of x, y"),
        ({"b": Parameter((0, 1), choices=["x", "y"])}, {}, "contradict"),
        ({"b": Parameter((0, 9), integer=True, periodic=True)}, {}, "contradict"),
        ({"b": Parameter((0.2, 0.8), integer=True)}, {}, "fewer than two whole numbers"),
        ({"b": Parameter((0, 1e9), integer=True)}, {}, "over a million"),
        ({"b": Parameter((0, 9), integer=True, start=2.5)}, {}, "cannot start at 2.5"),
        ({"b": Parameter(stats.norm(), periodic=True)}, {}, "one period"),
        ({("a", "b"): stats.multivariate_normal([0, 0])}, {}, "two priors"),
        ({("b", "c"): stats.multivariate_normal([0, 0, 0])}, {}, "one number for each name"),
        ({("b", "c"): stats.dirichlet([1, 1])}, {}, "Leave one out"),
        ({("b", "c"): (0, 1)}, {}, "Give a joint density"),
        ({"b": stats.poisson(3)}, {"method": "powell"}, "'b' is discrete, which a chosen method cannot take"),
        (
            {},
            {"constraints": ["a > 0.5"], "budget": None, "method": "abc"},
            "constraints, which a chosen method cannot take",
        ),
    ],
)
def test_a_contradiction_is_refused_before_any_run(parameters, options, message):
    with pytest.raises(JaxcalError, match=message):
        jaxcal.calibrate(never, {"a": (0, 1), **parameters}, series(TIME), **options, **QUIET)


def test_a_sensitivity_analysis_takes_an_integer_and_refuses_what_it_cannot():
    parameters = {"n": Parameter((1, 3), integer=True), "x": (0, 2)}
    found = jaxcal.sensitivity(lambda p: series(p["n"] + p["x"]), parameters, budget=800, method="direct", **QUIET)
    np.testing.assert_allclose(found.first["y"], [2 / 3, 1 / 3], atol=0.05)  # the variances are 2/3 and 1/3
    for other in ({"b": Parameter(choices=["x", "y"])}, {("b", "c"): stats.multivariate_normal([0, 0])}):
        with pytest.raises(JaxcalError, match="a sensitivity analysis cannot take"):
            jaxcal.sensitivity(never, parameters | other, budget=100)


def test_an_experiment_that_is_left_out_takes_its_constraints_with_it():
    tests = [Experiment(noisy(TIME, 0.3, i), name=name, parameters={"y0": (-1, 1)}) for i, name in enumerate("ab")]
    constraints = ["`y0[a]` > 0", lambda p: p["y0[b]"] < 0]
    result = jaxcal.calibrate(
        lambda p: series(p["k"] * TIME + p["y0"]), {"k": (0, 2)}, tests, constraints=constraints, budget=24, **QUIET
    )
    assert (result.recalibrate(tests[:1], budget=6, **QUIET).draws["y0[a]"] > 0).all()
    assert (result.recalibrate(tests[1:], budget=6, **QUIET).draws["y0[b]"] < 0).all()


@pytest.mark.parametrize("constraint", ["`shift[a]` < k", lambda p: p["shift[a]"] < p["k"]])
def test_a_constraint_cannot_use_a_loggers_unknown(constraint):
    test = Experiment(series(TIME), name="a", shift=(-1, 1))
    with pytest.raises(JaxcalError, match=r"uses 'shift\[a\]', an unknown of the logger"):
        jaxcal.Study({"k": (0, 2)}, test, constraints=[constraint])
    start = jaxcal.Study({"k": (0, 2)}, test, constraints=["k > 1.5"]).problem.logger_start
    assert start == pytest.approx({"shift[a]": 0})


@pytest.mark.parametrize("layout", ["long", "wide", "arrays"])
def test_a_table_of_earlier_runs_carries_text_choices(layout):
    inputs = pd.DataFrame({"tyre": ["winter", "summer", None, "winter"], "k": [0.2, 0.4, 0.6, 0.8]})
    values = np.outer(inputs["k"], TIME)
    tables = {
        "long": pd.concat(pd.DataFrame({"run": i, **row, **series(values[i])}) for i, row in inputs.iterrows()),
        "wide": inputs.join(pd.DataFrame(values, columns=[f"y@{time}" for time in TIME])),
        "arrays": (inputs, {"time": TIME, "y": values}),
    }
    with jaxcal.Study(
        {"tyre": Parameter(choices=["summer", "winter"]), "k": (0, 1)}, series(TIME), goal="fit"
    ) as study:
        study.add_runs(tables[layout])
        assert [run.job.request.inputs for run in study.store.runs] == inputs.dropna().to_dict("records")


def test_a_regression_sees_runs_at_both_ends_of_a_period_as_neighbours():
    points = np.array([[0.96, 0.96], [0.98, 0.98], [0.01, 0.01]])
    features = Domain(periodic=[0]).features(points, circular_mean(points))
    np.testing.assert_allclose(features, [[0.96, 0.96], [0.98, 0.98], [1.01, 0.01]])


def test_a_constraint_with_a_misspelt_option_is_refused():
    parameters = {"tyre": Parameter(choices=["summer", "winter"]), "k": (0, 2)}
    with pytest.raises(JaxcalError, match=r"'wintr', which is no option of a choice\. Did you mean 'winter'"):
        jaxcal.Study(parameters, series(TIME), constraints=["tyre != 'wintr' or k > 1"])
