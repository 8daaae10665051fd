import numpy as np
import pytest

from jaxcal import JaxcalError
from jaxcal.cli.study_file import load_study
from jaxcal.problem import Problem
from tests.cli.decay import STUDY, write_study


def load(folder, *changes, **options):
    text = STUDY
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return load_study(write_study(folder, text), **options)


@pytest.mark.parametrize(
    ("keys", "mean", "sd"),
    [
        ('prior = "normal", mean = 1500, sd = 40', 1500, 40),
        ('prior = "normal", mean = 0, sd = 1, bounds = [0, inf]', np.sqrt(2 / np.pi), np.sqrt(1 - 2 / np.pi)),
        ('prior = "Log-Normal", median = 2, sigma = 1', 2 * np.exp(0.5), 2 * np.sqrt(np.e * (np.e - 1))),
        ('prior = "halfnormal", scale = 1', np.sqrt(2 / np.pi), np.sqrt(1 - 2 / np.pi)),
        ('prior = "exponential", mean = 3', 3, 3),
        ('prior = "gamma", shape = 4, scale = 2', 8, 4),
        ('prior = "beta", a = 2, b = 2, bounds = [10, 20]', 15, np.sqrt(5)),
        ('prior = "triangular", mode = 1, bounds = [1, 4]', 2, np.sqrt(0.5)),
    ],
)
def test_each_prior_has_its_textbook_moments(tmp_path, keys, mean, sd):
    prior = load(tmp_path, ("[5, 20]", f"{{ {keys} }}")).parameters["size"].prior
    np.testing.assert_allclose([prior.mean(), prior.std()], [mean, sd])


def test_fixed_values_log_scales_and_starts(tmp_path):
    setup = load(tmp_path, ("[5, 20]", "10"), ("[0.1, 2]", "{ bounds = [0.1, 2], log = true, start = 1 }"), seed=3)
    size, rate = setup.parameters.values()
    assert (size.prior, rate.prior, rate.log, rate.start) == (10, (0.1, 2), True, 1)
    assert (setup.budget, setup.seed, setup.units) == (40, 3, {"speed": "m/s"})


def test_an_experiment_with_inputs_a_window_and_parameters_of_its_own(tmp_path):
    more = 'inputs = { u = "pedal" }\nwindow = [0.4, 1.2]\ntime_zero = 0.4\nconditions = { load = 2 }\n'
    (experiment,) = load(tmp_path, ("units =", f"{more}parameters = {{ offset = [-1, 1] }}\nunits =")).experiments
    time = np.linspace(0, 0.8, 5)
    assert (experiment.name, experiment.channels, experiment.conditions["load"]) == ("log", ["speed"], 2)
    np.testing.assert_allclose(experiment.measured["speed"], 10 * np.exp(-0.7 * (time + 0.4)))
    np.testing.assert_allclose([experiment.conditions["time"], experiment.conditions["u"]], [time, time + 0.4])
    assert experiment.parameters["offset"].prior == (-1, 1)


def test_inputs_keep_their_steps_and_discrete_ones_are_held(tmp_path):
    rows = ["0,0,1,0.5,0,1", "1,0,1,,,-9", "2,0,1,,,1", "2,8,1,,,1", "3,8,,,,1", "4,8,5,2.5,4,1"]
    (tmp_path / "steps.csv").write_text("\n".join(["t,current,gear,valve,ramp,Speed_Ego", *rows, ""]))
    keys = 'file = "steps.csv"\ninputs = ["current", "gear", "valve", "ramp"]\nhold = ["valve"]\nmissing = [-9]'
    (experiment,) = load(tmp_path, ('file = "log.csv"', keys)).experiments
    expected = {"time": [0, 1, 2, 2, 3, 4], "current": [0, 0, 0, 8, 8, 8], "ramp": [0, 1, 2, 2, 3, 4]}
    np.testing.assert_equal(experiment.conditions, expected | {"gear": [1] * 5 + [5], "valve": [0.5] * 5 + [2.5]})
    assert np.isnan(experiment.measured["speed"]).tolist() == [False, True, False, False, False]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_study_file_saved_on_windows(tmp_path, encoding):
    path = write_study(tmp_path)
    path.write_text(STUDY.replace("size", '"Größe [m]"').replace('"log', '".\\\\log'), encoding, newline="\r\n")
    assert list(load_study(path).parameters) == ["Größe [m]", "rate"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("budget", "budgte", "unknown key 'budgte'. Did you mean 'budget'"),
        ("channels", "chanels", r"experiment\[1\]: unknown key 'chanels'. Did you mean 'channels'"),
        ('time = "t"', "seed = 1", "Move it above the first"),
        ("budget = 40", "budget = 0", "budget: should be greater than or equal to 1, not 0"),
        ("budget = 40", "budget = true", "budget: should be a valid integer"),
        ("budget = 40", "budget = 40,", "not valid TOML.*line 2"),
        ("[5, 20]", "[20, 5]", "'size'.*reversed"),
        ("[5, 20]", "[5, 10, 20]", "parameters.size.bounds: give two numbers"),
        ("[5, 20]", '{ prior = "nromal", mean = 1, sd = 1 }', "Did you mean 'normal'"),
        ("[5, 20]", '{ prior = "lognormal", mean = 1, sd = 1 }', "takes median and sigma"),
        ("[5, 20]", '{ prior = "beta", a = 1, b = 1, bounds = [0, inf] }', "finite"),
        ("size =", "body.size =", "needs quotes"),
        ('python = "model.py:simulate"', 'python = "model.py:simulate"\nfmu = "a.fmu"', "exactly one"),
        ('python = "model.py:simulate"', 'python = "model.py:simulate"\nstep = 0.1', "'step' does not go with"),
        ("model.py:simulate", "model.py:simulat", "Did you mean 'simulate'"),
        ("model.py:simulate", "modl.py:simulate", "no file .*modl.py"),
        ("model.py:simulate", "model.py", "does not name a function"),
        ("Speed_Ego", "SpeedEgoo", "Did you mean 'Speed_Ego'"),
        ('file = "log.csv"', "", r"experiment\[1\]: its file is missing"),
    ],
)
def test_a_fault_is_named_with_its_remedy(tmp_path, old, new, message):
    with pytest.raises(JaxcalError, match=message):
        load(tmp_path, (old, new))


def test_integers_choices_periods_joint_priors_and_constraints(tmp_path):
    kinds = """[parameters]
cells = { bounds = [1, 8], integer = true, start = 2 }
tyre = { choices = ["summer", "winter"], start = "winter" }
road = { choices = { dry = 0.7, wet = 0.3 } }
phase = { bounds = [0, 360], periodic = true }
count = { prior = "poisson", mean = 3 }
"""
    joint = '[[joint_prior]]\nnames = ["k1", "k2"]\nmean = [1e6, 1e-3]\ncovariance = [[1e10, 5], [5, 1e-8]]\n'
    changes = [("[parameters]\n", kinds), ("[[experiment]]", f"{joint}[[experiment]]")]
    setup = load(tmp_path, *changes, ("budget = 40", "budget = 40\nconstraints = ['cells > count']"))
    space = Problem(setup.parameters, setup.experiments, **setup.options).space
    assert list(space.kinds.values())[:5] == ["integer", "choice", "choice", "periodic", "integer"]
    assert [space.values(space.start)[name] for name in ("cells", "tyre")] == [2, "winter"]
    draws = space.table(space.design(2000, 0))
    assert (draws["cells"] > draws["count"]).all()
    np.testing.assert_allclose([(draws["road"] == "dry").mean(), draws["k1"].corr(draws["k2"])], [0.7, 0.5], atol=0.05)
    with pytest.raises(JaxcalError, match="positive definite"):
        load(tmp_path, *changes, ("[5, 1e-8]", "[5, 1e-12]"))
