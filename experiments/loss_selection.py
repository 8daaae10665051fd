"""What each loss selects (Carlier 2024, Tables 1.2 and 1.3, Figure 1.6).

Each loss picks, from random runs of the braking simulator, the one nearest to the synthetic track record, and every
pick is scored by every loss. A run's loss is the mean over its four channels, in their own units. As in the thesis,
s-RMSE standardises each series by its own moments, and the warping losses take absolute costs, divided by the length.
The tables show one draw of the runs and of the record's noise, and the claims are judged on twenty.
"""

from functools import partial

import jax
import numpy as np
import pandas as pd

from experiments.shared.verdicts import every, ratio, share
from jaxcal import losses
from jaxcal.examples import braking

SOURCE = "Carlier 2024, section 1.2.2"
ALPHAS = (0.1, 0.25, 0.5, 0.75, 0.9)
DRAWN = ("RMSE", "MAE", "s-RMSE", "DTW", "DILATE", "stat")
SCORES = ["MAE", "RMSE", "deriv", "s-RMSE", "DTW", "DILATE", "mix 0.5", "mix 0.1"]


def all_losses(y, z):
    return {
        "MAE": losses.mae(y, z),
        "RMSE": losses.rmse(y, z),
        "deriv": losses.deriv(y, z),
        "stat": losses.stat(y, z),
        "corr": losses.corr(y, z),
        "s-RMSE": losses.s_rmse(y, z, scale="own"),
        "s-RMSE, reference": losses.s_rmse(y, z),
        "DTW": losses.dtw(y, z, cost="absolute") / len(y),
        "soft-DTW": losses.soft_dtw(y, z, cost="absolute") / len(y),
        "DILATE": losses.dilate(y, z, cost="absolute") / len(y),
        **{f"mix {alpha}": losses.mix(y, z, alpha=alpha) for alpha in ALPHAS},
    }


def draw_picks(record, measured, runs, picks):
    panels = record.figure("picks", "Each pick's difference from the track record (Figure 1.6).", 2, 2, sharex=True)
    for r, (axes, (channel, unit)) in enumerate(zip(panels.flat, braking.UNITS.items(), strict=True)):
        for pick in dict.fromkeys(picks[name] for name in DRAWN):
            label = ", ".join(name for name in DRAWN if picks[name] == pick)
            axes.plot(braking.TIME, runs[pick, :, r] - measured[:, r], lw=0.9, label=label)
        axes.set(ylabel=f"{channel.replace('_', ' ')} error ({unit})", xlabel="time (s)" if r > 1 else "")
    axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)


def judge(record, errors):
    """``errors`` holds, for each seed, the RMSE of each loss's pick by channel."""
    ego = ["ego_speed", "ego_accel"]

    def usually(text, happened):
        found = share(happened)
        record.claim(SOURCE, text, found.above(0.5), f"It is so for {found:.0%} of {len(errors)} seeds.", private=True)

    def worse(text, names, channels):
        overall = pd.DataFrame([(one[channels] / one.loc["RMSE", channels]).mean(axis=1) for one in errors])
        ratios = {name: ratio(overall[name], overall["RMSE"]) for name in names}
        evidence = "Their RMSE over that of the RMSE pick: " + "; ".join(
            f"{name} {found}" for name, found in ratios.items()
        )
        record.claim(SOURCE, text, every(*(found.above(1) for found in ratios.values())), f"{evidence}.", private=True)

    usually(
        "The s-RMSE pick has the least RMSE on both ego channels.",
        [(one.loc["s-RMSE", ego] == one.loc[SCORES, ego].min()).all() for one in errors],
    )
    usually(
        "The s-RMSE pick is the worst on the distance.", [one.gap["s-RMSE"] == one.gap[SCORES].max() for one in errors]
    )
    worse("DTW and DILATE pick runs that miss the ego channels.", ["DTW", "DILATE"], ego)
    worse("stat and corr pick inaccurate runs.", ["stat", "corr"], list(braking.CHANNELS))


@jax.jit
def runs_and_losses(measured, inputs):
    runs = jax.vmap(braking.series)(inputs)
    return runs, jax.vmap(partial(jax.vmap(all_losses, 1), measured))(runs)


def select(seed, n_runs):
    """The record, the runs, their losses, and the run that each loss picks."""
    low, high = np.array(list(braking.BOUNDS.values())).T
    track = braking.track_record(seed)
    measured = np.stack([track[channel] for channel in braking.CHANNELS], axis=1)
    runs, scores = jax.device_get(
        runs_and_losses(measured, np.random.default_rng(seed).uniform(low, high, (n_runs, len(low))))
    )
    scores = {name: scores[name] for name in sorted(scores, key=str.lower)}
    return measured, runs, scores, {name: int(values.mean(axis=1).argmin()) for name, values in scores.items()}


def run(record):
    draws = [select(record.seed(seed), record.size(30, 400)) for seed in range(record.size(2, 20))]
    measured, runs, scores, picks = draws[0]
    groups = [
        {"run": i, "picked by": "; ".join(n for n in picks if picks[n] == i)} for i in dict.fromkeys(picks.values())
    ]
    record.numbers(n_runs=len(runs), n_distinct_picks=len(groups))
    record.table("equivalents", groups, "Losses that pick the same run (Table 1.2).")
    for r, channel in enumerate(braking.CHANNELS):
        rows = [{"picked by": name} | {by: scores[by][picks[name], r] for by in SCORES} for name in SCORES]
        record.table(channel, rows, f"Each pick's {channel.replace('_', ' ')}, scored by each loss (Table 1.3).")
    errors = [
        pd.DataFrame(by["RMSE"][list(best.values())], list(best), list(braking.CHANNELS)) for *_, by, best in draws
    ]
    record.table("rmse", errors[0].reset_index(names="picked by"), "The RMSE of each pick, by channel.")
    draw_picks(record, measured, runs, picks)
    judge(record, errors)
