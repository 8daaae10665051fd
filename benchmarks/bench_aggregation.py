"""Aggregation speed.

CPU seconds at 2,684 times, with compiling apart. The exact solver runs from 100 scenarios' predictions to the weights,
in float64. SciPy's NNLS loops over the times. cvxpy does too, with one parametrised problem and Clarabel, and is
timed on every 80th.
The descent kernels take the same steps as vectorised NumPy, both in float32, and end at the same weights. The bare
traffic is one pass by BLAS, for each step, over the numbers that its gradient reads.
"""

import time
from collections.abc import Iterator
from functools import partial

import cvxpy as cp
import jax
import numpy as np
from scipy.optimize import nnls

from benchmarks.harness import Row, seconds
from jaxcal import aggregation

KEY = jax.random.key(0)
N_TIMES, N_STEPS, STEP = 2684, 100, 0.02


def problem(n_scenarios, n_times, n_experts):
    rng = np.random.default_rng(0)
    targets, common = rng.standard_normal((2, n_scenarios, n_times))
    predictions = rng.standard_normal((n_scenarios, n_times, n_experts))
    predictions += (targets + common)[..., None]
    return predictions, targets


def scipy_weights(predictions, targets):
    n_scenarios, n_times, n_experts = predictions.shape
    matrix, goal = np.ones((n_scenarios + 1, n_experts)), np.eye(n_scenarios + 1)[-1]
    weights = np.empty((n_times, n_experts))
    for t in range(n_times):
        np.subtract(predictions[:, t], targets[:, t, None], out=matrix[:-1])
        weights[t] = nnls(matrix, goal)[0]
    return weights / weights.sum(axis=1, keepdims=True)


def cvxpy_solver(n_experts):
    root, weights = cp.Parameter((n_experts, n_experts)), cp.Variable(n_experts, nonneg=True)
    program = cp.Problem(cp.Minimize(cp.sum_squares(root @ weights)), [cp.sum(weights) == 1])

    def solve(errors):
        root.value = np.linalg.qr(errors / np.sqrt(len(errors)), "r")
        program.solve(solver="CLARABEL")
        return weights.value

    return solve


def numpy_descent(method, gradient, shape):
    weights = np.full(shape, 1 / shape[1], "float32")
    logs, average, ranks = np.log(weights), weights.copy(), np.arange(1, shape[1] + 1, dtype="float32")
    for k in range(N_STEPS):
        average += (weights - average) / (k + 1)
        if method == "mirror":
            logs -= STEP * gradient(k, weights)
            logs -= logs.max(axis=1, keepdims=True)
            weights = np.exp(logs)
            weights /= weights.sum(axis=1, keepdims=True)
        else:
            weights -= STEP * gradient(k, weights)
            thresholds = (np.sort(weights)[:, ::-1].cumsum(axis=1) - 1) / ranks
            weights = np.maximum(weights - thresholds.max(axis=1, keepdims=True), 0)
    return average


def exact_rows(predictions, targets) -> Iterator[Row]:
    case = f"exact solver, {predictions.shape[2]} experts"
    fit = partial(aggregation.fit_weights, KEY, predictions, targets)
    first, ours = seconds(fit, 1), seconds(fit)
    weights, solve = np.asarray(fit()), cvxpy_solver(predictions.shape[2])
    errors = (predictions - targets[..., None]).swapaxes(0, 1)[::80]
    np.testing.assert_allclose([solve(e) for e in errors[:5]], weights[:400:80], atol=1e-3)
    np.testing.assert_allclose(scipy_weights(predictions, targets), weights, atol=1e-6)
    start = time.process_time()
    for e in errors:
        solve(e)
    yield Row(case, "seconds", ours, "cvxpy", (time.process_time() - start) * N_TIMES / len(errors), "20x")
    yield Row(case, "seconds", ours, "SciPy NNLS", seconds(partial(scipy_weights, predictions, targets), 2), "1x")
    yield Row(case, "seconds to compile", first - ours)


def descent_rows(errors) -> Iterator[Row]:
    on_device = jax.device_put(errors)
    moments = aggregation.error_moments(on_device)
    host_moments, picks = np.array(moments), np.asarray(jax.random.randint(KEY, (N_STEPS, 1), 0, len(errors)))[:, 0]
    gradients = {
        "exact": lambda k, w: (host_moments @ w[..., None])[..., 0],
        "sampled": lambda k, w: np.einsum("tm,tm->t", w, errors[picks[k]])[:, None] * errors[picks[k]],
    }
    for method, make in (("projected", aggregation.projected_descent), ("mirror", aggregation.mirror_descent)):
        kernel = make(STEP, average=aggregation.uniform_average)
        exact = jax.jit(partial(aggregation.descend, kernel, n_steps=N_STEPS))
        sampled = jax.jit(partial(aggregation.descend_sampled, KEY, kernel, n_steps=N_STEPS))
        for kind, ours in (("exact", partial(exact, moments)), ("sampled", partial(sampled, on_device))):
            peer = partial(numpy_descent, method, gradients[kind], errors.shape[1:])
            np.testing.assert_allclose(ours().average, peer(), atol=1e-4)
            case = f"{method} descent, {kind} gradients, {errors.shape[2]} experts"
            yield Row(case, f"seconds for {N_STEPS} steps", seconds(ours), "NumPy", seconds(peer, 2), "5x")


def traffic_rows(errors) -> Iterator[Row]:
    kernel = aggregation.mirror_descent(STEP, average=aggregation.uniform_average)
    moments = np.array(aggregation.error_moments(errors))
    for kind, descend, data, reads in (
        ("exact", aggregation.descend, moments, [moments] * N_STEPS),
        ("sampled", partial(aggregation.descend_sampled, KEY), errors, errors[:N_STEPS]),
    ):
        ours = seconds(partial(jax.jit(partial(descend, kernel, n_steps=N_STEPS)), jax.device_put(data)))
        bare = seconds(lambda reads=reads: [np.vdot(read, read) for read in reads])
        case = f"mirror descent, {kind} gradients, {errors.shape[2]} experts"
        yield Row(case, "seconds beside the memory traffic", ours, "the bare traffic", bare)


def scaling_rows() -> Iterator[Row]:
    def cost(n_scenarios, n_times):
        fit = partial(aggregation.fit_weights, KEY, smoothing=0.05)
        data = problem(n_scenarios, n_times, 16)
        memory = jax.jit(fit).lower(*data).compile().memory_analysis()
        return np.array([seconds(partial(fit, *data), 2), memory.temp_size_in_bytes + memory.argument_size_in_bytes])

    base = cost(100, N_TIMES)
    for case, sizes in (("10 times the times", (100, 10 * N_TIMES)), ("10 times the scenarios", (1000, N_TIMES))):
        for quantity, growth in zip(("growth in time", "growth in memory"), cost(*sizes) / base, strict=True):
            yield Row(f"smoothed exact weights, {case}", quantity, growth, target="about 10")


def run() -> Iterator[Row]:
    for n_experts in (7, 64):
        predictions, targets = problem(100, N_TIMES, n_experts)
        yield from exact_rows(predictions, targets)
        yield from descent_rows((predictions - targets[..., None]).astype("float32"))
    yield from traffic_rows((predictions - targets[..., None]).astype("float32"))
    yield from scaling_rows()
