"""One way to choose a method, for ``fit``, ``calibrate`` and ``Study``."""

import numpy as np
import pytest

import jaxcal
from jaxcal import Adaptive, Direct, JaxcalError, OneDesign
from jaxcal.workflow.methods.catalogue import ALGORITHMS, is_optimiser
from jaxcal.workflow.methods.choice import method_of
from tests.samplers.compiling import quick_compiling  # noqa: F401

TIME, BOUNDS = np.linspace(0, 1, 30), {"a": (0, 2), "b": (0, 4)}


def line(p):
    return {"time": TIME, "y": p["a"] + p["b"] * TIME}


LOG = {"time": TIME, "y": line({"a": 0.5, "b": 3})["y"] + np.random.default_rng(0).normal(0, 0.01, 30)}
LEAST_SQUARES = np.polyfit(TIME, LOG["y"], 1)[::-1]
_A, _B = np.random.default_rng(1).uniform(0, [[2], [4]], (2, 20))
RUNS = {"a": _A, "b": _B}, line({"a": _A[:, None], "b": _B[:, None]})


@pytest.mark.parametrize(
    ("alias", "emulator", "with_budget", "without"),
    [
        (None, None, Adaptive(), Direct()),
        ("SMC", None, Adaptive(), Direct()),
        ({"name": "adaptive", "restarts": 5}, None, Adaptive(restarts=5), Adaptive(restarts=5)),
        ("abc_smc", None, OneDesign("auto", "abc-smc"), Direct("abc-smc")),
        ({"name": "smc", "n_chains": 400}, None, OneDesign("auto", "smc", n_chains=400), Direct("smc", n_chains=400)),
        ("hmc", "gp", OneDesign("gp", "hmc"), OneDesign("gp", "hmc")),
        (None, "gp", OneDesign("gp"), OneDesign("gp")),
    ],
)
def test_a_name_stands_for_an_object(alias, emulator, with_budget, without):
    assert method_of(alias, emulator) == with_budget and method_of(alias, emulator, has_budget=False) == without


def test_one_object_serves_fit_and_a_study_by_ask_and_tell_on_other_data():
    method = OneDesign("pce")
    fitted = jaxcal.fit(None, BOUNDS, LOG, runs=RUNS, method=method)
    assert list(fitted.best.values()) == pytest.approx(LEAST_SQUARES, abs=1e-3)
    assert fitted.settings["method"]["name"] == "powell" and not fitted.settings["confirmed"]
    with jaxcal.Study(BOUNDS, LOG | {"y": LOG["y"] + 1}, goal="fit", budget=21, method=method) as study:
        while jobs := study.ask(4):
            for job in jobs:
                study.tell(job.id, line(job.request.inputs))
        told = study.result()
    assert told.run_log["phase"].tolist() == ["design"] * 20 + ["check"] and told.settings["confirmed"]
    assert list(told.best.values()) == pytest.approx(LEAST_SQUARES + np.array([1, 0]), abs=1e-3)


def test_fit_gives_an_optimiser_its_loss_and_a_start_in_the_best_basin():
    def wave(p):
        return {"time": TIME, "y": np.sin(p["rate"] * TIME)}

    log = wave({"rate": 4.0})
    log["y"][5] += 3  # which the least absolute error ignores
    options = {"budget": None, "method": Direct("powell"), "loss": "mae", "progress": False}
    result = jaxcal.fit(wave, {"rate": (1, 60)}, log, **options)
    assert result.best["rate"] == pytest.approx(4, abs=1e-3) and result.settings["objective"] == pytest.approx(
        0.1, 1e-2
    )


def test_imported_runs_never_count_towards_the_budget(tmp_path):
    with jaxcal.Study(BOUNDS, LOG, goal="fit", simulator=line, budget=1, store=tmp_path) as study:
        study.add_runs(RUNS)
        study.run(progress=False)
        assert study.result().n_runs == study.most_runs == 21
    assert jaxcal.fit(line, BOUNDS, LOG, budget=2, store=tmp_path, progress=False).n_runs == 22
    assert jaxcal.fit(line, BOUNDS, LOG, budget=1, runs=RUNS, progress=False).n_runs == 21


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (jaxcal.fit, {"method": "abc"}, "is a sampler"),
        (jaxcal.fit, {"method": Adaptive(restarts=5)}, "those of a calibration"),
        (jaxcal.fit, {"method": OneDesign("gp", "powell", loss="mae"), "loss": "mae"}, "given twice"),
        (jaxcal.fit, {"method": jaxcal.EmulatedLikelihood()}, "EmulatedLikelihood calibrates"),
        (jaxcal.fit, {"method": "powell", "loss": "mea"}, "There is no loss 'mea'"),
        (jaxcal.fit, {"method": "powell", "loss": lambda a, b: float(abs(a - b).max())}, "compiles the loss"),
        (jaxcal.calibrate, {"method": {"name": "abc", "summary": "mean"}}, "Give a function"),
        (jaxcal.calibrate, {"method": OneDesign("gp", "abc", summary=lambda s: np.sort(s["y"]))}, "compiles the summ"),
        (jaxcal.calibrate, {"method": {"name": "smc", "n_chains": 0}}, "n_chains must be a whole number"),
        (jaxcal.calibrate, {"method": {"name": "smc", "move": "rigde"}}, "'ridge'"),
        (jaxcal.calibrate, {"method": {"name": "hmc", "ess_fraction": "half"}}, "cannot take the options"),
        (jaxcal.calibrate, {"method": {"name": "abc", "quantile": 5}}, "between 0 and 1"),
        (jaxcal.calibrate, {"method": {"name": "bsl", "n_simulations": 1.5}}, "whole number"),
        (jaxcal.calibrate, {"method": {"name": "rd-smc", "n_particles": -1}}, "whole number"),
        (jaxcal.fit, {"method": {"name": "powell", "max_iterations": "many"}}, "whole number"),
        (jaxcal.calibrate, {"method": Direct()}, "budget=None"),
        (jaxcal.calibrate, {"method": Adaptive}, "Give an object"),
        (jaxcal.calibrate, {"method": Adaptive(), "emulator": "gp"}, "only with a method's name"),
        (jaxcal.calibrate, {"method": "abc", "strategy": Adaptive()}, "only one"),
    ],
)
def test_arguments_that_conflict_are_refused_before_any_run(call, options, message):
    with pytest.raises(JaxcalError, match=message):
        call(pytest.fail, BOUNDS, LOG, **options)


@pytest.mark.parametrize("method", [Adaptive(), Direct(), "adaptive"])
def test_a_method_that_makes_runs_is_refused_without_a_simulator(method):
    with pytest.raises(JaxcalError, match="needs a simulator"):
        jaxcal.calibrate(None, BOUNDS, LOG, runs=RUNS, method=method)


def test_an_early_result_does_not_keep_later_runs_from_the_emulator():
    with jaxcal.Study(BOUNDS, LOG, goal="fit", budget=21, method=OneDesign("pce")) as study:
        jobs, trained_on = study.ask(), []
        for some in (jobs[:12], jobs[12:]):
            for job in some:
                study.tell(job.id, line(job.request.inputs))
            trained_on += [one.details["n_runs"] for one in study.result().findings if one.kind == "one_emulator"]
    assert trained_on == [12, 20]


def test_a_store_does_not_narrow_the_posterior_to_what_an_earlier_summary_allowed(tmp_path):
    def noisy_line(p, seed):
        return {"time": TIME, "y": line(p)["y"] + np.random.default_rng(seed).normal(0, 0.01, 30)}

    for budget, summary in (300, None), (450, lambda series: [series["y"].mean()]):
        method = jaxcal.EmulatedLikelihood(summary)
        result = jaxcal.calibrate(noisy_line, BOUNDS, LOG, budget=budget, store=tmp_path, method=method, progress=False)
    # The mean fixes only a + b / 2 = 2, which leaves b uniform over its prior.
    assert result.draws["b"].std() == pytest.approx(4 / np.sqrt(12), rel=0.15)


def test_the_self_check_refuses_a_method_without_intervals():
    with pytest.raises(JaxcalError, match="no intervals to check"):
        jaxcal.simulation_based_calibration(pytest.fail, BOUNDS, LOG, noise=0.01, method="powell")


def test_a_method_checks_its_options_when_it_is_made():
    with pytest.raises(JaxcalError, match="Did you mean 'n_chains'"):
        OneDesign("gp", "hmc", chains=5)
    with pytest.raises(JaxcalError, match="needs an algorithm"):
        Direct(n_chains=5)


def test_ask_and_tell_cannot_sample_a_simulator_directly():
    with pytest.raises(JaxcalError, match="only if jaxcal can call the simulator"):
        jaxcal.Study(BOUNDS, LOG, budget=None)
    with jaxcal.Study(BOUNDS, LOG, simulator=line, budget=None) as study:
        for job in study.ask():
            study.tell(job.id, line(job.request.inputs))
        with pytest.raises(JaxcalError, match=r"Use Study\.run"):
            study.ask()


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_goes_on_to_its_design_with_a_good_option(name):
    option = {"loss": "mae"} if is_optimiser(name) else {"estimate": "best"}
    with jaxcal.Study(BOUNDS, LOG, budget=30, method={"name": name, **option}) as study:
        assert len(study.ask(29)) == 29
