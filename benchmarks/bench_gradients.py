"""A JAX simulator with `budget=None`, against NumPyro's NUTS and Optimistix's Levenberg-Marquardt.

Each figure comes from a fresh process, and is its CPU seconds with compiling but without imports. NUTS starts at the
truth and makes 500 + 1,000 draws. By hand means Levenberg-Marquardt to the mode, then 200 + 1,000 draws of NUTS with
the curvature there as its mass matrix. Errors are against the pooled draws of those peers, or the exact posterior. A
posterior is right if no mean is 0.3 sd off and no sd a quarter off. The method was developed on seeds 0 and 1; this is
7.
"""

import multiprocessing
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import optimistix
from numpyro import infer, sample

import jaxcal
from benchmarks.harness import Row
from benchmarks.problems import differentiable

SEED = 7


def build(name, *size):
    found = getattr(differentiable, name)(*size, seed=SEED)
    return found[0] if name == "blur" else found


def misfit(problem, vector):
    output = problem.simulate(dict(zip(problem.priors, jnp.unstack(vector), strict=True)))
    return jnp.concatenate([(output[name] - log) / problem.sd for name, log in problem.log.items() if name != "time"])


def chain(kernel, n_warm_up, **start):
    sampler = infer.MCMC(kernel, num_warmup=n_warm_up, num_samples=1000, progress_bar=False)
    sampler.run(jax.random.key(SEED), **start)
    return sampler.get_samples()


def nuts(problem):
    def model():
        priors = {name: dist.Uniform(*one) if isinstance(one, tuple) else one for name, one in problem.priors.items()}
        vector = jnp.stack([sample(name, one) for name, one in priors.items()])
        sample("log", dist.Normal(misfit(problem, vector)), obs=0.0)

    draws = chain(infer.NUTS(model, init_strategy=infer.init_to_value(values=problem.truth)), 500)
    return np.column_stack([draws[name] for name in problem.priors])


def least_squares(residual, start):
    solver = optimistix.LevenbergMarquardt(1e-5, 1e-5)
    return optimistix.least_squares(lambda x, _: residual(x), solver, start, options={"jac": "bwd"}, throw=False).value


def by_hand(problem):
    def residual(k):
        return jnp.r_[misfit(problem, k), k / 0.5]

    slopes = np.asarray(
        jax.jit(jax.jacfwd(residual))(mode := least_squares(residual, jnp.zeros(len(problem.priors)))), float
    )
    metric = {"inverse_mass_matrix": jnp.array(np.linalg.inv(slopes.T @ slopes)), "adapt_mass_matrix": False}
    kernel = infer.NUTS(potential_fn=lambda k: jnp.sum(residual(k) ** 2) / 2, dense_mass=True, **metric)
    return np.asarray(chain(kernel, 200, init_params=mode))


def levenberg_marquardt(problem):
    """From the middle of the priors. It minimises the s-RMSE, and returns it."""
    logs = [log for name, log in problem.log.items() if name != "time"]
    scales = problem.sd / np.concatenate([np.full(len(log), log.std() * np.sqrt(len(log) * len(logs))) for log in logs])
    start = jnp.array([np.mean(one) if isinstance(one, tuple) else 0.0 for one in problem.priors.values()])
    residual = jax.jit(lambda x: scales * misfit(problem, x))
    return float(jnp.linalg.norm(residual(least_squares(residual, start))))


def calibrate(problem):
    simulator, options = jaxcal.Simulator(problem.simulate, jax=True), {"seed": SEED, "progress": False}
    result = jaxcal.calibrate(simulator, problem.priors, problem.log, noise=problem.sd, budget=None, **options)
    return result.draws.to_numpy(), result.converged


def fit(problem):
    simulator = jaxcal.Simulator(problem.simulate, jax=True)
    return jaxcal.fit(simulator, problem.priors, problem.log, budget=None, seed=SEED, progress=False).loss


def timed(method, *case):
    problem, _ = build(*case), (jaxcal.fit, jaxcal.calibrate)
    start = time.process_time()
    return method(problem), time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def alone(method, *case):
    """The method's answer, its seconds, and the process's peak memory in GB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(timed, method, *case).result()


def errors(label, draws, converged, means, sds) -> Iterator[Row]:
    yield Row(label, "converged", int(converged), target="1")
    yield Row(label, "worst error of a mean, in sds", np.abs((draws.mean(0) - means) / sds).max(), target="under 0.3")
    yield Row(label, "worst ratio of sds", np.exp(np.abs(np.log(draws.std(0) / sds)).max()), target="under 1.25")


def run() -> Iterator[Row]:
    for label, case, share in (("oscillator", ("oscillator",), "half"), ("heat, 64", ("heat", 64), "a tenth")):
        (found, seconds, _), (reference, peer, _) = alone(calibrate, *case), alone(nuts, *case)
        yield Row(label, "CPU seconds", seconds, "NUTS", peer, f"{share} of the peer's")
        if "heat" in case:
            more, peer, _ = alone(by_hand, *case)
            reference = np.vstack([reference, more])
            yield Row(label, "the same seconds", seconds, "by hand", peer, "no more than the peer's")
        yield from errors(label, *found, reference.mean(0), reference.std(0))
        ours, theirs = alone(fit, *case), alone(levenberg_marquardt, *case)
        yield Row(label, "seconds of a fit", ours[1], "Optimistix", theirs[1], "no more than the peer's")
        yield Row(label, "s-RMSE of a fit", ours[0], "Optimistix", theirs[0], "no more than the peer's")
    yield from errors("blur, 200", *alone(calibrate, "blur", 200)[0], *differentiable.blur(200, SEED)[1:])
    (draws, converged), seconds, memory = alone(calibrate, "heat", 1000)
    ranks = np.mean(draws < [*build("heat", 1000).truth.values()], axis=0)
    yield Row("heat, 1,000", "converged", int(converged), target="1")
    yield Row(
        "heat, 1,000", "90% intervals that hold the truth, %", 100 * np.mean(abs(ranks - 0.5) < 0.45), target="90"
    )
    yield Row("heat, 1,000", "CPU seconds", seconds, target="under 600")
    yield Row("heat, 1,000", "GB", memory, target="under 4")
