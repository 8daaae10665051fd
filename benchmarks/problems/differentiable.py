"""JAX simulators with synthetic logs: a Diffrax ODE, a heat equation, and a blur with an exact posterior."""

from collections.abc import Callable
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist


class Problem(NamedTuple):
    simulate: Callable  # {name: scalar} -> {"time": ..., channel: ...}, in pure JAX
    priors: dict
    truth: dict
    log: dict
    sd: float


def _problem(simulate, priors, truth, sd, seed):
    rng = np.random.default_rng(seed)
    clean = {name: np.asarray(values, float) for name, values in jax.jit(simulate)(truth).items()}
    log = {name: y if name == "time" else rng.normal(y, sd) for name, y in clean.items()}
    return Problem(simulate, priors, truth, log, sd)


def oscillator(seed=0):
    """A forced Duffing oscillator: 7 parameters, position and speed at 60 times."""
    time = np.linspace(0.2, 12, 60)

    def field(t, y, p):
        force = p["force"] * jnp.cos(p["omega"] * t) - p["damping"] * y[1] - p["k1"] * y[0] - p["k3"] * y[0] ** 3
        return jnp.stack([y[1], force])

    def simulate(p):
        ys = diffrax.diffeqsolve(
            diffrax.ODETerm(field), diffrax.Tsit5(), 0.0, 12.0, 0.1, jnp.stack([p["x0"], p["v0"]]), p,
            saveat=diffrax.SaveAt(ts=time), stepsize_controller=diffrax.PIDController(1e-6, 1e-6), max_steps=512,
        ).ys  # fmt: skip
        return {"time": time, "x": ys[:, 0], "v": ys[:, 1]}

    priors = {"damping": (0.1, 1), "k1": (0.5, 3), "k3": (0, 1), "force": (0.1, 1.5), "omega": (0.6, 1.6)}
    priors |= {"x0": (0, 2), "v0": (-1, 1)}
    truth = {"damping": 0.35, "k1": 1.3, "k3": 0.4, "force": 0.7, "omega": 0.9, "x0": 1.2, "v0": -0.3}
    return _problem(simulate, priors, truth, 0.05, seed)


def heat(n=64, seed=0):
    """A rod heated at both ends, with a log conductivity in each of n cells: 8 sensors at 25 times."""
    time, sensors = np.linspace(0.02, 0.5, 25), np.linspace(0, n - 2, 10).round().astype(int)[1:-1]
    names = [f"k{i:03}" for i in range(n)]

    def simulate(p):
        k = 0.3 * n**2 * jnp.exp(jnp.stack([p[name] for name in names]))
        lower, upper = (-0.01 * k[:-1]).at[0].set(0), (-0.01 * k[1:]).at[-1].set(0)

        def step(u, t):  # backward Euler, since the equation is stiff
            rhs = u.at[0].add(0.01 * k[0] * jnp.sin(15 * t)).at[-1].add(0.01 * k[-1])
            u = jax.lax.linalg.tridiagonal_solve(lower, 1 + 0.01 * (k[:-1] + k[1:]), upper, rhs[:, None])[:, 0]
            return u, u[sensors]

        us = jax.lax.scan(step, jnp.zeros(n - 1), 0.01 * jnp.arange(1, 51))[1][1::2]
        return {"time": time} | {f"T{i}": us[:, i] for i in range(len(sensors))}

    truth = dict(zip(names, np.random.default_rng(100 + seed).normal(0, 0.5, n), strict=True))
    return _problem(simulate, dict.fromkeys(names, dist.Normal(0, 0.5)), truth, 0.005, seed)


def blur(n=200, seed=0):
    """A linear model with a Gaussian prior. Returns the problem, and the exact posterior's means and sds."""
    time, names = np.linspace(0, 1, 100), [f"k{i:03}" for i in range(n)]
    kernel = np.exp(-(((time[:, None] - np.linspace(0, 1, n)) / 0.1) ** 2))
    truth = dict(zip(names, np.random.default_rng(100 + seed).normal(size=n), strict=True))

    def simulate(p):
        return {"time": time, "y": kernel @ jnp.stack([p[name] for name in names])}

    problem = _problem(simulate, dict.fromkeys(names, dist.Normal()), truth, 0.02, seed)
    covariance = np.linalg.inv(kernel.T @ kernel / 0.02**2 + np.eye(n))
    return problem, covariance @ kernel.T @ problem.log["y"] / 0.02**2, np.sqrt(np.diag(covariance))
