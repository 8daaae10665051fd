"""Blends of seven surrogates (Carlier 2024, Tables 2.2 to 2.4 and 3.2, Figures 2.7 and 2.8).

The experts learn from one design of the braking simulator. The weights are fitted on a second, the validation set, and
scored there and on a third. Errors are RMSEs divided by each channel's standard deviation. "EWA, own weights" gives
every scenario the weights that have read its own true output, which no prediction could; it uses the best of a few
learning rates on the validation set. The intervals come from resampling the scenarios.
"""

import jax
import numpy as np
import pandas as pd
from matplotlib import colormaps

from experiments.shared.experts import expert_predictions
from experiments.shared.real_rates import real_rates
from experiments.shared.verdicts import TIE, Interval, bootstrap, every
from jaxcal import aggregation
from jaxcal.examples import braking

SOURCE = "Carlier 2024, section 2.7"
LENGTHS = [len(braking.TIME)] * len(braking.CHANNELS)
OWN = "EWA, own weights"


def end_to_end(series):
    """From (n, T, R, ...) to (n, R T, ...)."""
    return series.swapaxes(1, 2).reshape(len(series), -1, *series.shape[3:])


def load(quick):
    """The experts' names, and the scaled predictions and targets of both sets."""
    sets = {part: expert_predictions(part, quick) for part in ("validation", "test")}
    scale = sets["validation"][1].std(axis=(0, 1))
    scaled = {
        part: (end_to_end(np.stack([p / scale for p in predictions.values()], axis=-1)), end_to_end(truth / scale))
        for part, (predictions, truth) in sets.items()
    }
    return list(sets["test"][0]), scaled


def squared_errors(weights, predictions, targets):
    """Each scenario's mean squared error in each channel."""
    residuals = np.asarray(aggregation.blend(weights, predictions)) - targets
    return np.mean(residuals.reshape(len(targets), len(LENGTHS), -1) ** 2, axis=2)


def mean_error(squares):
    return np.sqrt(squares.mean(axis=0)).mean()


def draw_weights(record, figure, caption, names, rows):
    panels = record.figure(figure, caption, len(rows), len(LENGTHS), sharex=True, sharey=True, squeeze=False)
    panels[0, 0].figure.set_figheight(1 + 1.2 * len(rows))
    for row, (label, weights) in zip(panels, rows.items(), strict=True):
        for axes, part in zip(row, np.split(np.asarray(weights), len(LENGTHS)), strict=True):
            axes.stackplot(braking.TIME, part.T, labels=names, colors=colormaps["tab10"].colors, step="mid", lw=0)
            axes.margins(0)
        row[0].set_ylabel(f"weights,\n{label}")
    for top, bottom, channel in zip(panels[0], panels[-1], braking.CHANNELS, strict=True):
        top.set_title(channel.replace("_", " "), fontsize="medium")
        bottom.set_xlabel("time (s)")
    options = {"loc": "outside upper center", "ncols": len(names), "frameon": False, "columnspacing": 1}
    top.figure.legend(*top.get_legend_handles_labels(), handlelength=1, **options)


def judge(record, names, wins, fitted, tested):
    """The last two hold each method's squared errors on the validation set and on the test set."""
    best = min(names, key=lambda name: mean_error(tested[name]))

    def over(squares, first, second) -> Interval:
        return bootstrap(
            lambda rows: mean_error(squares[first][rows]) / mean_error(squares[second][rows]), len(squares[first])
        )

    def claim(text, holds, evidence):
        record.claim(SOURCE, text, holds, evidence, private=True)

    evidence = (
        f"It is the best at {wins['CNN']:,} of {wins.sum():,} steps, and the next expert at {wins.drop('CNN').max()}."
    )
    claim("The CNN is the expert that is most often the best.", wins.idxmax() == "CNN", evidence)
    first, second = (over(tested, name, best) for name in ("hybrid 1", "hybrid 2"))
    evidence = f"Their test errors are {first} and {second} times the {best}'s."
    claim(
        "Both hybrids beat the best single expert on the test set.",
        every(first.below(1, TIE), second.below(1, TIE)),
        evidence,
    )
    hybrids = over(tested, "hybrid 2", "hybrid 1")
    evidence = f"Its test error is {hybrids} times hybrid 1's. The thesis's own margin is 2%."
    claim("Hybrid 2 generalises better than hybrid 1.", hybrids.below(1, TIE), evidence)
    seen, unseen = (over(squares, "EWA", "hybrid 1") for squares in (fitted, tested))
    evidence = f"EWA's error is {seen} times hybrid 1's on the validation set, and {unseen} times on the test set."
    claim(
        "EWA's weights overfit: they beat the hybrids on the validation set and lose to them on the test set.",
        every(seen.below(1, TIE), unseen.above(1, TIE)),
        evidence,
    )
    shared, own = (over(fitted, name, "exact") for name in ("EWA", OWN))
    evidence = (
        f"Its error is {shared} times that of the exact weights, and {own} times if each scenario's weights may read "
        "its output. In the thesis no expert is far ahead of the others, as the CNN is here."
    )
    claim("EWA has the least error on the validation set.", seen.below(1, TIE), evidence)


@jax.enable_x64(True)
def run(record):
    key = jax.random.key(record.seed(0))
    names, sets = load(record.quick)
    validation = sets["validation"]
    weights = {name: np.tile(row, (sum(LENGTHS), 1)) for name, row in zip(names, np.eye(len(names)), strict=True)} | {
        "hybrid 1": aggregation.hybrid_weights(*validation),
        "hybrid 2": aggregation.hybrid_weights(*validation, keep=3),
        "EWA": aggregation.ewa_weights(key, *validation, lengths=LENGTHS),
        "exact": aggregation.fit_weights(key, *validation),
        "smoothed": aggregation.fit_weights(key, *validation, smoothing="cv", lengths=LENGTHS),
    }

    def own_errors(eta, data=validation):
        return squared_errors(aggregation.online_weights(*data, eta, lengths=LENGTHS), *data)

    eta, squares = min((1.0, 10.0, 100.0, 1000.0, 10_000.0), key=lambda eta: mean_error(own_errors(eta))), []
    for (part, data), number in zip(sets.items(), ("2.3", "2.4"), strict=True):
        squares.append({name: squared_errors(w, *data) for name, w in weights.items()} | {OWN: own_errors(eta, data)})
        table = pd.DataFrame({name: np.sqrt(one.mean(axis=0)) for name, one in squares[-1].items()}, braking.CHANNELS).T
        table["mean"] = table.mean(axis=1)
        record.table(part, table.reset_index(names="method"), f"Scaled RMSE on the {part} set (Table {number}).")

    wins = pd.Series(np.sum(np.asarray(weights["hybrid 1"]), axis=0, dtype=int), names).sort_values(ascending=False)
    choices = [{"expert": name, "steps": count, "share": count / wins.sum()} for name, count in wins.items()]
    record.table("choices", choices, "How often each expert is the best (Table 2.2).")
    record.numbers(n_validation=len(validation[1]), n_test=len(sets["test"][1]), own_weights_eta=eta)
    hybrids, blends = ({n: weights[n] for n in ns} for ns in (("hybrid 1", "hybrid 2"), ("EWA", "exact", "smoothed")))
    draw_weights(record, "choices", "The expert chosen at each time (Figure 2.7).", names, hybrids)
    draw_weights(record, "weights", "The experts' weights over time (Figure 2.8).", names, blends)
    judge(record, names, wins, *squares)

    errors = (validation[0] - validation[1][..., None])[:, ::20]
    errors = errors[:, np.abs(errors).mean(axis=0).min(axis=-1) > 1e-6]  # an exact expert leaves no risk to divide by
    axes = record.figure("rates", "The theorems' solvers on the seven surrogates (Table 3.2).")
    rows = real_rates(record, "7 surrogates", errors, axes)
    record.table("rates", rows, "Measured convergence on the surrogates, at every 20th time where none is exact.")
