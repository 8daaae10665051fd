import pickle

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
