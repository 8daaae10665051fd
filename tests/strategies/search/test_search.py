import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import least_squares, linprog, lsq_linear

from jaxcal.strategies.search.descent import Track
from tests.strategies.driver import Search

pytestmark = pytest.mark.filterwarnings("error")

TIME = np.linspace(0, 1, 100)
TRUTH = np.array([0.7, 0.25, 0.6])
NOISE = 0.005 * np.random.default_rng(0).standard_normal(TIME.size)


def decay(x):
    return 0.1 * ((1 + x[0]) * np.exp(-(1 + 8 * x[1]) * TIME) + x[2] * TIME)


def exact(x):
    return decay(x) - decay(TRUTH)


def noisy(x):
    return exact(x) + 0.1 * NOISE


def optimum(function, start=TRUTH):
    return least_squares(function, start, bounds=(0, 1), xtol=1e-13, ftol=1e-13, gtol=1e-13)


def excess(function, x):
    return np.linalg.norm(function(x)) / np.linalg.norm(optimum(function).fun) - 1


def test_zero_residual_is_found_to_six_digits():
    search = Search(exact, p=3).run()
    assert search.state.converged
    assert len(search.points) < 30
    np.testing.assert_allclose(search.best, TRUTH, atol=1e-6)


def test_it_stops_within_three_times_the_runs_that_it_needed():
    def misfit(x):
        return exact(x) + 0.005 * np.sin(20 * TIME)

    search = Search(misfit, p=3).run()
    needed = 1 + np.flatnonzero([excess(misfit, x) < 0.01 for x in search.points])[0]
    assert search.state.converged
    assert len(search.points) <= 3 * needed + 1
    assert excess(misfit, search.best) < 1e-3


@settings(max_examples=12)
@given(st.integers(1, 6), st.integers(0, 2**31))
def test_bounded_linear_problems_match_scipy(p, seed):
    rng = np.random.default_rng(seed)
    matrix = 0.01 * rng.standard_normal((60, p)) * 10 ** rng.uniform(-1, 0, p)
    target = matrix @ rng.uniform(-0.5, 1.5, p) + 1e-4 * rng.standard_normal(60)
    search = Search(lambda x: matrix @ x - target, p=p, seed=seed, start=rng.integers(0, 3, p) / 2).run()
    assert search.state.converged
    assert search.history.losses.min() <= 1.001 * np.linalg.norm(lsq_linear(matrix, target, (0, 1), "bvls").fun)


def test_rosenbrock_is_solved_with_two_outputs():
    def valley(x):
        a, b = 4 * x - 2
        return np.array([10 * (b - a * a), 1 - a])

    np.testing.assert_allclose(Search(valley, p=2, start=np.array([0.2, 0.75])).run(120).best, 0.75, atol=1e-5)


def test_an_optimum_beyond_the_bulk_of_an_unbounded_prior_is_reached():
    far = np.array([2.5, 0.25, -1.5])
    limits = {"lower": np.array([-np.inf, 0, -np.inf]), "upper": np.full(3, np.inf)}
    np.testing.assert_allclose(Search(lambda x: decay(x) - decay(far), p=3, **limits).run().best, far, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_it_leaves_a_wrong_optimum(seed):
    def wave(x):
        return 0.14 * ((0.5 + x[1]) * np.sin((10 + 50 * x[0]) * TIME) - np.sin(53 * TIME))

    assert optimum(wave, [0.5, 0.5]).cost > 0.1
    np.testing.assert_allclose(Search(wave, p=2, seed=seed).run().best, [0.86, 0.5], atol=1e-5)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize(
    "part",
    [lambda place: np.exp(-(((TIME - place) / 0.04) ** 2)), lambda place: np.sin((15 + 60 * place) * TIME)],
    ids=["peak", "ripple"],
)
def test_a_part_that_was_fitted_away_is_put_in_its_place(part, width):
    def residual(x):
        return 0.5 * (x[0] - 0.7) * np.exp(-3 * TIME) + 0.02 * (x[1] * part(x[2]) - 0.6 * part(0.85)) + 0.1 * NOISE

    search = Search(residual, p=3).run(workers=width)
    assert search.state.converged
    np.testing.assert_allclose(search.best, [0.7, 0.6, 0.85], atol=0.03)


def test_it_leaves_a_plateau():
    def bump(x):
        return 0.3 * np.maximum(0, 1 - np.abs(TIME - 8 * x[0] + 6.5) / 0.2) * (0.5 + x[1])

    np.testing.assert_allclose(Search(lambda x: bump(x) - bump([0.9, 0.3]), p=2).run().best, [0.9, 0.3], atol=1e-4)


def test_a_constant_output_ends_the_search():
    assert Search(lambda x: np.full(60, 0.1), p=2).run().state.converged


def test_parameters_without_effect_do_no_harm():
    search = Search(lambda x: noisy([2 * x[0] * x[3], x[1], x[2]]), p=5).run()
    assert search.state.converged
    assert search.history.losses.min() < 1.001 * np.linalg.norm(optimum(noisy).fun)


@pytest.mark.parametrize("fails", [lambda x: x[0] < 0.55, lambda x: x[1] < 0.22, lambda x: x[0] + x[2] > 1.33])
@pytest.mark.parametrize("bad", [np.nan, 1e9])
def test_it_works_beside_runs_that_fail_or_explode(fails, bad):
    search = Search(lambda x: np.full(TIME.size, bad) if fails(x) else noisy(x), p=3).run(80)
    assert search.state.converged
    assert excess(noisy, search.best) < 0.002


@pytest.mark.parametrize("seed", range(4))
def test_a_start_among_runs_that_explode_costs_few_runs_and_repeats_none(seed):
    search = Search(lambda x: np.full(TIME.size, 1e9) if x[0] < 0.55 else noisy(x), p=3, seed=seed).run(60)
    assert excess(noisy, search.best) < 0.002
    assert len(np.unique(search.points, axis=0)) == len(search.points)


def test_it_slides_along_the_edge_of_a_failing_region():
    def bowl(x):
        return 0.3 * (x - [0.9, 0.5]) + (np.nan if x.sum() > 1.1 else 0)

    search = Search(bowl, p=2, start=np.array([0.2, 0.8])).run(150)
    assert search.history.losses.min() < 1.02 * np.linalg.norm(bowl(np.array([0.75, 0.35])))


def test_runs_that_fail_by_chance_do_not_block_it():
    rng = np.random.default_rng(1)
    search = Search(lambda x: noisy(x) + (np.nan if rng.random() < 0.2 else 0), p=3).run()
    assert excess(noisy, search.best) < 0.002


def test_a_noisy_simulator_is_fitted_and_the_search_ends():
    rng = np.random.default_rng(0)
    search = Search(lambda x: noisy(x) + 2e-4 * rng.standard_normal(TIME.size), p=3).run()
    assert search.state.converged
    assert len(search.points) < 70
    assert excess(noisy, search.best) < 0.03


def test_a_fresh_state_uses_earlier_runs():
    search = Search(noisy, p=3)
    for x in np.random.default_rng(0).random((40, 3)):
        search.tell(x)
    assert excess(noisy, search.run(43).points[-1]) < 0.01


def test_proposals_depend_only_on_the_arguments():
    search = Search(noisy, p=3).run(7)
    state = search.state
    first = search.ask(3)
    search.state, search.pending = state, []
    np.testing.assert_array_equal(search.ask(3), first)


def test_a_finer_tolerance_reopens_the_search():
    def misfit(x):
        return exact(x) + 0.005 * np.sin(20 * TIME)

    search = Search(misfit, p=3).run(tolerance=0.3)
    assert search.state.converged
    assert excess(misfit, search.run(tolerance=1e-8).best) < 1e-6


def test_workers_get_distinct_points_and_save_rounds():
    alone, together = Search(noisy, p=3).run(), Search(noisy, p=3).run(workers=4)
    assert len(np.unique(together.points, axis=0)) == len(together.points) < 2.5 * len(alone.points)
    assert excess(noisy, together.best) < 1e-3


def test_it_does_not_wait_for_a_slow_run():
    search = Search(noisy, p=3)
    search.ask(2)
    while not search.state.converged:
        search.tell(search.pending.pop())
        search.ask(1)
    assert len(search.pending) == 1
    assert excess(noisy, search.best) < 1e-3


def test_own_parameters_of_different_experiments_move_together():
    own = np.linspace(0.2, 0.8, 6)
    functions = [lambda x, e=e: decay([x[0], x[1], x[2 + e]]) - decay([0.7, 0.25, own[e]]) for e in range(6)]
    search = Search(*functions, p=8, uses=np.hstack([np.ones((6, 2)), np.eye(6)])).run()
    np.testing.assert_allclose(search.best, [0.7, 0.25, *own], atol=1e-5)
    assert search.history.losses[:9].min() < 0.02 * search.history.losses[0]  # before a simplex in 8 parameters


def test_another_loss_is_minimised_in_place_of_the_norm():
    matrix = 0.05 * np.column_stack([np.ones_like(TIME), TIME, np.cos(9 * TIME)])
    target = matrix @ TRUTH + 0.1 * NOISE + 0.2 * (np.arange(TIME.size) % 12 == 0)
    eye = np.eye(TIME.size)
    least = linprog(np.r_[0, 0, 0, np.ones(2 * TIME.size)], A_eq=np.hstack([matrix, eye, -eye]), b_eq=target)
    search = Search(lambda x: matrix @ x - target, p=3).run(loss=lambda r: np.abs(r).sum() - 5)
    assert np.abs(matrix @ search.best - target).sum() < 1.002 * least.fun
    np.testing.assert_allclose(search.best, least.x[:3], atol=0.02)


def test_a_descent_that_heads_for_a_worse_optimum_is_not_dropped():
    """A descent has ended too early beside the true optimum. Another that is already lower must go on."""

    def residual(x):
        return np.r_[x - 0.3, 0.01] * (1 + np.arange(3))

    search = Search(residual, p=2)
    for x in ([0.36, 0.36], [0.9, 0.8], [0.8, 0.9], [0.9, 0.9], [0.3, 0.3], [0.33, 0.33]):
        search.tell(np.array(x))
    search.state = search.state._replace(best=4, optima=[0], seen=6, milestone=4, descents=[Track(5, 5)._asdict()])
    assert len(search.ask()) == 1 and search.state.descents[0]["centre"] == 5 and search.state.descents[0]["asked"]
