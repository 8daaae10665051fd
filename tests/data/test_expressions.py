import math
import pickle
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcal.data.expressions import Expression
from jaxcal.errors import JaxcalError

VALUES = {"a": 2.0, "n": 3, "R0 [Ohm]": 0.5, "tyre": "winter", "gap": [3.0, 1.0, 2.0], "time": np.arange(3.0)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 * `R0 [Ohm]` + a ** -1", 1.5),
        ("min(gap)", 1.0),
        ("min(a, n, 2.5)", 2.0),
        ("max(gap[time > 0]) + gap[-1]", 4.0),
        ("integral(gap, time)", 3.5),
        ("1 < a < n and tyre == 'winter'", True),
        ("1 < gap < 3 or not time", [True, False, True]),
        ("a if tyre != 'winter' else cos(pi)", -1.0),
        ("9 ** 9 ** 9 ** 9", np.inf),
        ("(gap > 1) + (gap > 2) - (time > 1)", [2, 0, 0]),
        ("diff(gap > 1)", [-1, 1]),
        ("gap[(gap > 1) * (time < 2)]", [3.0]),
        ("gap[time and n]", [1.0, 2.0]),
        ("time[gap > 9][0] if any(gap > 9) else -1", -1),
        ("any(gap > 9) and time[gap > 9][0] > 1", False),
        ("interp(1.5, 2 - time, gap)", 2.0),
        ("n // 0", np.inf),
    ],
)
def test_values(text, expected):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(Expression(text)))(VALUES), expected)


def test_whole_numbers_stay_whole_and_names_are_listed():
    assert repr(Expression("2 * n + round(a)")(VALUES)) == "8"
    assert Expression("max(`R0 [Ohm]`, a) * pi").names == ["R0 [Ohm]", "a"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("open('x')", "not a known function"),
        ("a.real", "backticks"),
        ("[x for x in gap]", "more than an expression may"),
        ("(lambda: 1)()", "more than an expression may"),
        ("1 << 9", "more than an expression may"),
        ("gap[None]", "more than an expression may"),
        ("a = 1", "not an expression"),
        ("R0 [Ohm] * 2", "unknown name"),
        ("tyre * 999999999999", "needs numbers"),
        ("diff(gap, 999999999999)", "cannot be evaluated"),
        ("gap[7]", "cannot be evaluated"),
        ("gap[2 * (time > 0)]", "not true or false"),
        ("interp(2, gap, time)", "rises and falls"),
        ("a ^ 2", "for a power"),
        ("-" * 490 + "tyre", "cannot be evaluated"),
        ("a+" * 300 + "a", "characters long"),
        ("gapp", "Did you mean 'gap'"),
    ],
)
def test_anything_else_is_refused(text, message):
    with pytest.raises(JaxcalError, match=message):
        Expression(text)(VALUES)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(-9, 9), st.floats(-9, 9)), min_size=1, max_size=5))
def test_arrays_give_what_python_gives_for_each_element(pairs):
    x, y = np.array(pairs).T
    found = Expression("x - 2 * y if -1 < x <= y or not y > 0 else max(x, y, 1)")({"x": x, "y": y})
    assert found.tolist() == [x - 2 * y if -1 < x <= y or not y > 0 else max(x, y, 1) for x, y in pairs]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("max(y) > 1", np.nan),
        ("not max(y) > 1", np.nan),
        ("1 if y[0] == 2 else 0", np.nan),
        ("sum(y > 1)", np.nan),
        ("y[argmax(y)]", np.nan),
        ("any(y > 1)", True),
        ("any(y > 9)", np.nan),
        ("all(y > 2)", False),
        ("all(y > 1)", np.nan),
        ("y[0] > 1 or y[1] > 1", True),
        ("y[0] > 1 and y[1] > 9", False),
        ("y[0] > 1 and y[1] > 1", np.nan),
        ("y > 2", [np.nan, 0, 1]),
        ("y[y > 2]", [3.0]),
        ("max(y[isfinite(y)]) > 1", True),
    ],
)
def test_a_blank_decides_nothing(text, expected):
    np.testing.assert_array_equal(Expression(text)({"y": [np.nan, 2.0, 3.0]}), expected)


def test_a_test_holds_only_where_it_is_known_to():
    assert Expression("not log(x) > 1").holds({"x": [-1, 1, 9]}).tolist() == [False, True, False]
    cells = np.array(["auto", 2, 8], object)
    assert Expression("cells == 'auto' or cells > 4").holds({"cells": cells}).tolist() == [True, False, True]


def test_a_wrong_number_of_arguments_is_refused_without_any_values():
    with pytest.raises(JaxcalError, match=r"integral\(y, x\)"):
        Expression("integral(flow)")


def test_a_name_keeps_its_spelling_and_finds_its_twin():
    micro, mu = "\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"
    assert Expression(f"2 * {micro}").names == [micro]
    assert [Expression(f"2 * {a}")({b: 2}) for a in (micro, mu) for b in (micro, mu)] == [4] * 4


def formula(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "m", "n", "flag", "0", "1", "2", "0.5", "True"])
    forms = ["-{}", "+{}", "not {}", "{} if {} else {}", "{} < {} <= {}", "{} or {} and {}", "{} ** n", "abs(m) ** {}"]
    forms += [f"{{}} {sign} {{}}" for sign in ("+", "-", "*", "/", "//", "%", "<", ">=", "==", "!=", "and", "or")]
    forms += ["abs({})", "round({})", "floor({})", "ceil({})", "sqrt({})", "min({}, {})", "max({}, {}, {})"]
    form = rng.choice(forms)
    return f"({form.format(*(formula(rng, rng.randrange(depth)) for _ in range(3)))})"


def test_random_formulas_equal_python_in_value_and_type_and_on_each_row_of_a_table():
    rng, compared = random.Random(0), 0
    rows = [
        {"a": a, "b": b, "m": m, "n": n, "flag": flag}
        for a, b, m, n, flag in [(2.5, -0.75, 3, 2, True), (0.0, 1.5, -2, 0, False), (-1.25, 0.0, 1, -1, True)]
    ]
    table = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    for text in (formula(rng, 4) for _ in range(1500)):
        expression = Expression(text)
        for row, of_table in zip(rows, np.broadcast_to(expression(table), len(rows)), strict=True):
            try:
                wanted = eval(text, {"floor": math.floor, "ceil": math.ceil, "sqrt": math.sqrt}, row)
                float(wanted)
            except (ArithmeticError, TypeError, ValueError):
                continue
            found, compared = expression(row), compared + 1
            assert (found, type(found)) == (wanted, type(wanted)), text
            assert of_table == pytest.approx(float(wanted), rel=1e-12), text
    assert compared > 3000


def test_whole_numbers_are_exact_beyond_64_bits():
    assert Expression("n * 6364136223846793005 % 2 ** 31")({"n": np.int32(7)}) == 7 * 6364136223846793005 % 2**31
