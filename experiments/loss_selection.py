"""What each loss selects (Carlier 2024, Tables 1.2 and 1.3, Figure 1.6).

Each loss picks, from random runs of the braking simulator, the one nearest to the synthetic track record, and every
pick is scored by every loss. A run's loss is the mean over its four channels, in their own units. As in the thesis,
s-RMSE standardises each series by its own moments, and the warping losses take absolute costs, divided by the length.
"""

from functools import partial

import jax
import numpy as np
import pandas as pd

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
    """``errors`` is the RMSE of each loss's pick, by channel."""

    def listed(names, channels):
        return "; ".join(f"{n}: " + ", ".join(f"{c} {errors.at[n, c]:.3g}" for c in channels) for n in names)

    main, ego = errors.loc[SCORES], ["ego_speed", "ego_accel"]
    record.claim(
        SOURCE,
        "The s-RMSE pick has the least RMSE on both ego channels.",
        (main.loc["s-RMSE", ego] == main[ego].min()).all(),
        f"{listed(['s-RMSE'], ego)}. The least are {main.ego_speed.min():.3g} and {main.ego_accel.min():.3g}.",
    )
    record.claim(
        SOURCE,
        "The s-RMSE pick is the worst on the distance.",
        main.at["s-RMSE", "gap"] == main.gap.max(),
        f"RMSE in m. {listed(SCORES, ['gap'])}.".replace(": gap", ""),
    )
    record.claim(
        SOURCE,
        "DTW and DILATE pick runs that miss the ego channels by more than the RMSE pick does.",
        (main.loc[["DTW", "DILATE"], ego] > main.loc["RMSE", ego]).all(axis=None),
        f"{listed(['DTW', 'DILATE', 'RMSE'], ego)}.",
    )
    overall = (errors / main.loc["RMSE"]).mean(axis=1)
    record.claim(
        SOURCE,
        "stat and corr pick less accurate runs than the pointwise losses do.",
        overall[["stat", "corr"]].min() > overall[SCORES[:4]].max(),
        "RMSE over that of the RMSE pick, averaged over channels: "
        + ", ".join(f"{name} {overall[name]:.3g}" for name in ("stat", "corr", *SCORES[:4])),
    )


def run(record):
    low, high = np.array(list(braking.BOUNDS.values())).T
    inputs = np.random.default_rng(record.seed(0)).uniform(low, high, (record.size(30, 2000), len(low)))
    runs = np.asarray(jax.jit(jax.vmap(braking.series))(inputs))
    track = braking.track_record(record.seed(0))
    measured = np.stack([track[channel] for channel in braking.CHANNELS], axis=1)
    scores = jax.jit(jax.vmap(partial(jax.vmap(all_losses, 1), measured)))(runs)
    scores = {name: np.asarray(scores[name]) for name in sorted(scores, key=str.lower)}
    picks = {name: int(values.mean(axis=1).argmin()) for name, values in scores.items()}

    groups = [
        {"run": i, "picked by": "; ".join(n for n in picks if picks[n] == i)} for i in dict.fromkeys(picks.values())
    ]
    record.numbers(n_runs=len(runs), n_distinct_picks=len(groups))
    record.table("equivalents", groups, "Losses that pick the same run (Table 1.2).")
    for r, channel in enumerate(braking.CHANNELS):
        rows = [{"picked by": name} | {by: scores[by][picks[name], r] for by in SCORES} for name in SCORES]
        record.table(channel, rows, f"Each pick's {channel.replace('_', ' ')}, scored by each loss (Table 1.3).")
    errors = pd.DataFrame(scores["RMSE"][list(picks.values())], list(picks), list(braking.CHANNELS))
    record.table("rmse", errors.reset_index(names="picked by"), "The RMSE of each pick, by channel.")
    draw_picks(record, measured, runs, picks)
    judge(record, errors)
