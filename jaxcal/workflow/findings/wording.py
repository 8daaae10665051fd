"""The one place where findings are worded.

To add a kind, add its sentence to ``WORDING``, and call ``finding("kind", **details)`` where it is found.
"""

from collections.abc import Callable
from typing import Any

from jaxcal.workflow.sentences import format_value, listed


def _slow_residual(channels: list[str], effective_samples: list[int], **_: Any) -> str:
    counts = " to ".join(map(str, sorted({min(effective_samples), max(effective_samples)})))
    return (
        f"The model misses {listed(channels)} by more than noise: the residual has structure, from model error "
        f"or a drifting sensor. Such a record counts as only about {counts} independent sample{'s' * (counts != '1')}."
    )


def _determined(parameters: list[str], reason: str = "") -> str:
    if reason != "missed":
        return f"The data determine {listed(parameters)}."
    return (
        f"The data narrow {listed(parameters)}, but only within this model, which misses them. The intervals allow "
        "for errors like those seen, but not for any that the parameters mimic. A better model could move them."
    )


def _varies(reason: str, parameters: list[str], spreads: list[float], log: list[bool]) -> str:
    sizes = (f"{size:.2g}{' in the logarithm' * is_log}" for size, is_log in zip(spreads, log, strict=True))
    if reason == "clearly":
        return f"The units really differ in {listed(map('{} (a spread of about {})'.format, parameters, sizes))}."
    each = map("{} (a spread below {})".format, parameters, sizes)
    return f"The data do not show that the units differ in {listed(each)}."


def _modes(parameters: list[str], count: int, modes: list[dict[str, float]]) -> str:
    places = (f"{format_value(mode['median'], mode['sd'])} ({mode['share']:.0%})" for mode in modes)
    return (
        f"The draws of {listed(parameters)} gather in {count} separate places, near {listed(places)}. "
        "The data do not choose between these modes, and a value between them is no estimate."
    )


def _probabilities(parameters: list[str], values: list[Any], probabilities: list[float]) -> str:
    if probabilities[0] > 0.99:
        return f"{listed(parameters)} is {values[0]}, with a probability over 99%."
    shares = (f"{share:.0%}" if share > 0.01 else "under 1%" for share in probabilities)
    return f"The probabilities of {listed(parameters)} are {listed(map('{} for {}'.format, shares, values))}."


def _on_bound(parameters: list[str], side: str, bound: float | None) -> str:
    if bound is None:
        return f"{listed(parameters)} are pressed against their {side} bounds. Widen their ranges if that is possible."
    return (
        f"{listed(parameters)} is pressed against its {side} bound, {bound:.6g}. "
        "Widen its range if that is physically possible."
    )


def _failed_runs(counts: dict[str, int], n_runs: int, first: int, message: str, store: str | None) -> str:
    return (
        f"{sum(counts.values())} of {n_runs} runs failed: {listed(f'{n} by {kind}' for kind, n in counts.items())}. "
        f"The first was run {first}: {message.rstrip('.')}. "
        f"Each traceback or stderr is in run_log{f', and in the store {store}' if store else ''}."
    )


def _emulated_likelihood(summaries: str, density: str) -> str:
    what = {"series": "the whole series", "learnt": "summaries learnt from the runs", "given": "your summaries"}
    how = {"gaussian": "an emulated mean and covariance", "neural": "a neural density"}
    caveat = "" if summaries == "series" else " Summaries can lose information, which widens the intervals."
    return f"The likelihood is that of {what[summaries]}, under {how[density]}.{caveat}"


_MORE_RUNS = "More runs would help: raise the budget on the same store."
_TOO_NARROW = "Intervals that rest on that statement are too narrow; leave the noise unstated to have it learnt."

Wording = str | Callable[..., str]
WORDING: dict[str, Wording | dict[str, Wording]] = {
    # How the study ended.
    "converged": {
        "fit": "The fit has converged: more runs near it would not improve it.",
        "posterior": "The posterior has settled. Real runs at its draws agreed with the emulator, and the last round "
        "hardly moved it.",
        "enumerated": "Every probable point that the search found was run, and so were its neighbours. The posterior "
        "is exact over those points.",
        "optimiser": "The optimiser has converged.",
        "descent": "The fit has converged: it is the best optimum that descents from several starts reached.",
        "chains": "The posterior has settled. It was sampled on the simulator itself, and independent chains agree.",
        "emulated_likelihood": "The posterior has settled. Two halves of the runs agree on it, and the last round "
        "hardly moved it.",
        "expected_loss": "The fit has converged: more runs would change it little.",
    },
    "not_converged": {
        "fit": "The budget ended before the fit converged. More runs may improve it: raise the budget on the same "
        "store.",
        "posterior": f"The budget ended before the posterior settled, so the intervals were widened. {_MORE_RUNS}",
        "emulated_likelihood": f"The budget ended before the posterior settled, so it may be off. {_MORE_RUNS}",
        "search": "The budget ended while a better optimum was still possible: the loss may have several, and the best "
        f"fit leaves too much of the data unexplained to rule that out. {_MORE_RUNS}",
        "untried": f"The budget ended before every option and neighbouring whole number was tried. {_MORE_RUNS}",
        "ridge": "The posterior is a curved ridge too thin to sample, so the intervals are rough. Fixing one of the "
        "parameters that act together would help.",
        "emulator": "A real run at the estimate disagrees with the emulator by more than the method allowed for, so "
        "do not trust this result. Train the emulator on more runs of this simulator, or use the default method.",
        "check_failed": "The simulator failed at the estimate, so nothing bears out the emulator there. Mend the "
        "simulator, narrow the priors, or use the default method.",
        "units": "The sampler mixed poorly, so the intervals may be far too narrow. Some parameters may act only "
        "together, along a thin ridge. Fixing one of them, or narrowing their ranges, would help.",
        "optimiser": "The optimiser stopped short. Give it more steps.",
        "descent": "The descent stopped short of an optimum. Calibrate instead, so that the priors steady it.",
        "chains": "Independent chains on the simulator did not come to agree, so do not trust the intervals. The "
        "posterior may be a thin ridge or have several modes. Narrow the priors, or fix a parameter.",
        "mixing": "The sampler mixed poorly, so the intervals may be off. Raise the method's max_sweeps.",
        "particles": "The draws count as only {effective_draws:.0f} independent ones. Give the method more particles.",
        "noisy_likelihood": "The likelihood estimates were too noisy. Raise the method's n_simulations.",
        "simulations": "The tolerance was not reached: its simulations ran out. These draws meet {tolerance:.3g}.",
        "stalled": "The tolerance was not reached: nothing came any nearer. These draws meet {tolerance:.3g}.",
    },
    "too_few_runs": f"There are too few good runs to learn from, so the draws come from the prior. {_MORE_RUNS}",
    "no_budget_suggested": "The simulator is written in JAX. If its runs are quick, give budget=None, which uses its "
    "gradients and needs no emulator.",
    "local_optima": "The search also found worse local optima, so a better one cannot be ruled out.",
    "modes_unchecked": "The search for other parameters that fit equally well was not completed.",
    "least_loss": {
        "loss": "The best run has the least {name} loss, {value:.6g}.",
        "score": "The best run has the highest {score}, {value:.4g}.",
    },
    "widened": {
        "held_out": "The emulated likelihood was too sure of held-out runs, so the intervals were made about "
        "{factor:.2g} times as wide.",
        "tempering": "Tempering stopped at {temperature:.3g}, so the intervals are wider than those of the posterior.",
        "summaries": "The data were cut down to {count} summaries, so the intervals may be wider than necessary.",
    },
    # The parameters.
    "determined": _determined,
    "weakly_determined": "The data narrow {parameters} only a little.",
    "not_determined": "The data do not determine {parameters}: the posterior is about as wide as the prior.",
    "confounded": "{parameters} act only together: the data fix a combination of them far better than each one.",
    "multimodal": _modes,
    "probabilities": _probabilities,
    "on_bound": _on_bound,
    "varies": _varies,
    "few_units": "With so few units, only {count}, each spread is mostly the prior's. So is the band for a new unit. "
    "If you know how much units differ, give that as the value of varies.",
    "units_on_bound": "In unit {units}, {name} is pressed against its {side} bound, {bound:.6g}. That cuts the spread "
    "short. Widen its range if that is physically possible.",
    "informed_directions": "The data inform about {count} combinations of the {total} parameters. In all other "
    "directions the posterior is the prior.",
    "no_effect": "A change of {parameters} alone left a run's output as it was, so the data may not fix that value. "
    "Check that the simulator uses that name, or calibrate to find out.",
    # The data and the runs.
    "out_of_reach": "The data of {channels} lie far outside every simulated run: they span {measured[0]:.4g} to "
    "{measured[1]:.4g}, and the best run {best[0]:.4g} to {best[1]:.4g}. Check the units, and the parameters' ranges.",
    "model_error": {
        "slow": _slow_residual,
        "unlike_runs": "The log is unlike anything that the simulator produced, in the {aspects} of {channels}. "
        "Do not trust the intervals. Check the model and the parameters' ranges, and state any measurement noise.",
        "stated_size": "The model misses {channels} by more than noise: the residual is {excess:.3g} times the stated "
        f"size. {_TOO_NARROW}",
        "stated_kind": "The model misses {channels} by more than the stated kind of noise: the residual has "
        f"structure or outliers. {_TOO_NARROW}",
    },
    "unexplained": "The best run so far misses {channels} by more than noise. More runs would show whether that is due "
    "to the model or to the search.",
    "outliers": {
        "set_aside": "Samples of {channels} that jump far from the others were set aside as outliers, {count} in all. "
        "result.outliers lists them.",
        "counted": "The chosen loss counts samples of {channels} that jump far from the others, {count} in all.",
    },
    "growing_noise": {
        "learnt": "The noise of {channels} grows with the reading, and the likelihood allows for that.",
        "ignored": "The noise of {channels} grows with the reading, so least squares makes little use of the small "
        'readings. A calibration allows for that, and so does noise="lognormal".',
    },
    "gauge_error": {
        "offset": "{channels} reads {size:.2g} {side} throughout. Its zero may be off, or the model.",
        "gain": "{channels} reads {size:.1%} {side} throughout. Its scale may be off, or the model.",
    },
    "units_differ": "The experiments differ from each other as if each had its own value of {parameters}. If "
    "they tested different units, give it varies=True. A store keeps its runs.",
    "held_readings": {
        "throughout": "The log of {channels} repeats each reading {times} times. Only the fresh readings count.",
        "frozen": "The log of {channels} freezes for a while. Only the fresh readings count.",
    },
    "clipped_readings": {
        "upper": "The log of {channels} is clipped at {value:.6g}. Such a reading counts as that much or more.",
        "lower": "The log of {channels} is cut off at {value:.6g}, by its range or by a detection limit. Such a "
        "reading counts only as one below the others.",
    },
    "rounded_readings": "The log of {channels} is rounded to steps of {step:g}, which makes most of its error.",
    "running_total": "{channels} behaves as a running total, in which every error stays. Its increments count.",
    "hum": "The log of {channels} carries a hum with a period of {period:.3g}.",
    "shared_errors": "The errors of {channels} are partly the same, so together they tell less than each suggests.",
    "shift_suggested": "A clock shift of about {shift:.2g} would explain most of the misfit in experiment "
    "{experiment}. If the logger's clock may be off, give that experiment shift=(low, high). A store keeps its runs.",
    "ended_early": "The best run ends at {place}, but the log of experiment {experiment} goes on to "
    "{log_place}. The samples in between count as misses, and the best series there is not the simulator's.",
    "untested_noise": "There are too few samples of {channels} to test whether the residuals are only noise.",
    "consistent_with_noise": "The residuals of {channels} are consistent with noise.",
    "failed_runs": _failed_runs,
    "runs_left_out": "{count} of the given runs had failed, and were left out.",
    # A random simulator.
    "random_simulator": "The simulator is random: runs at the same point scatter by {scatter:.0%} of a channel's "
    "spread. That scatter was taken to be part of the model.",
    "scatter_as_error": "The simulator takes a seed. Where parameters vary, its scatter counts as the emulator's "
    "error, which widens the intervals and can keep them from settling. Averaging over seeds in each run would help.",
    "jitter": "Runs at the same point differ by {scatter:.1g} of a channel's spread. That is too little to matter, so "
    "it was taken for numerical jitter.",
    "emulated_likelihood": _emulated_likelihood,
    "added_noise": "The log of {channels} is rougher than every run, so white measurement noise with a standard "
    "deviation of {sd:.3g} was added to the runs.",
    "weights_unused": "The channels' weights were not used: a random simulator's own scatter weighs them.",
    "expected_loss": "The {n_runs} runs at the best point have a mean loss of {mean:.4g}, with a standard error of "
    "{error:.2g}. The best run is a typical one of them, not the luckiest.",
    # A chosen method, on one emulator or on the simulator itself.
    "one_emulator": "The method worked on one emulator ({name}) of {n_runs} runs.",
    "prior_cut": "The runs cover only {share:.0%} of the prior, which was cut to their range.",
    "unconfirmed": "The best point is unconfirmed: its loss and series are the emulator's. Run the simulator there.",
    "emulator_check": "A real run at the estimate has an s-RMSE of {loss:.3g}, a gap of {gap:.2g} from the emulator's. "
    "The two series differ by {model_error:.2g}, which is more than at {model_error_rank:.0%} of the "
    "held-out runs.",
    "estimate_failed": "The model fails at the method's estimate, so the best point is that of the best other run.",
    "evaluations": "The method made about {count:,} evaluations, which are not among the runs.",
    "seed_held": 'The simulator is random, and this method held its seed fixed. method="bsl" allows for it.',
    "uncalibrated": "The spread of these draws follows from the loss and its tolerance. It is not a calibrated "
    "uncertainty.",
}
"""For each kind: a template, a function of the details, or one of those for each value of the detail ``reason``."""

OF_ELEMENTS = {
    "multimodal": "The draws of {parameters} gather in separate places, and a value between those is no estimate.",
    "probabilities": "result.probabilities gives the chance of each value for {parameters}.",
    "on_bound": "The {side} bound holds back {parameters}. Widen the range if that is physically possible.",
}
NOTES = {
    "determined": "determined",
    "weakly_determined": "weakly determined",
    "not_determined": "not determined",
    "confounded": "only in combination",
    "multimodal": "in {count} places",
    "probabilities": "{values[0]} in {probabilities[0]:.0%} of draws",
    "on_bound": "on its {side} bound",
    "no_effect": "no effect seen",
}
