import sys

import numpy as np
import pytest

import jaxcal
from jaxcal.errors import JaxcalError

VALUES = {"k": 0.5, "n": 3, "lambda": 2.0, "R0 [Ohm]": 0.25, "\N{MICRO SIGN}": 4.0, "depth": 123.456, "tyre": "wet"}


@pytest.fixture
def program(tmp_path):
    def with_template(text):
        (tmp_path / "deck").write_text(text, "utf-8")
        return jaxcal.Executable([sys.executable, "-c", "raise SystemExit(9)"], templates={"deck": tmp_path / "deck"})

    return with_template


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("{2 ** n} {n / 3} {n // 2} {(k > 0) + (n > 0)} {min(n, 4.0)}", "8 1.0 1 2 3"),
        ("{2 * \N{MICRO SIGN}} {2 * `lambda`} {lambda} {R0 [Ohm]:5.2f}", "8.0 4.0 2.0  0.25"),
        ("{depth:7.3f}{k:<6.1f}{n:03d}", "123.4560.5   003"),
        ("{k} {k:.0e} {depth} {depth:.1f}", "0.5 5e-01 123.5 123.5"),
    ],
)
def test_placeholders_are_filled(program, text, filled):
    assert program(text).input_files(VALUES, {})["deck"].decode() == filled


@pytest.mark.parametrize(
    "text",
    ["{ k }", "{k, n}", "{k n}", "{k: 1}", '{"k": 1}', "{$k * 2}", "{ k = 1; }", "{k * other}", "{2 * pi}", "{}"],
)
def test_the_programs_own_braces_stay(program, text):
    assert program(text).input_files(VALUES, {})["deck"].decode() == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{k^2}", "for a power"),
        ("{2 * lambda}", "backticks"),
        ("{2 * R0 [Ohm]}", "backticks"),
        ("{pow(k, 2):8.3f}", "not a known function"),
        ("{(k + 1}", "not an expression"),
        *[(f"{{k:{form}}}", "wrong format") for form in (".3", "10", "F10.3", "%8.3f", ",.2f", "4.1d")],
        ("{k:100000000d}", "1,000 places"),
        ("{k:.100000000f}", "1,000 places"),
        ("{depth:6.3f}", "6 columns, but 123.456 needs 7"),
        ("{tyre:2s}", "2 columns"),
        ("{tyre:8.3f}", "cannot print 'wet'"),
        ("{1 / (n - 3)}", "infinite"),
    ],
)
def test_what_cannot_be_filled_is_refused(program, text, message):
    with pytest.raises(JaxcalError, match=message):
        program(text).input_files(VALUES, {})


@pytest.mark.parametrize(
    ("text", "message"),
    [("{k:5.3f}", "5 columns"), ("{k} {100 * k:4d}", "4 columns"), ("{k} {k^2}", "power"), ("{k} {load}", "only some")],
)
def test_a_study_is_refused_before_any_run(program, text, message):
    log = {"time": np.arange(3.0), "y": np.arange(3.0)}
    tests = [jaxcal.Experiment(log, {"load": 1}), jaxcal.Experiment(log, {"speed": 1})]
    with pytest.raises(JaxcalError, match=message) as refusal:
        jaxcal.fit(program(text), {"k": (1, 200)}, tests, budget=10, progress=False)
    assert "exit code" not in str(refusal.value)
