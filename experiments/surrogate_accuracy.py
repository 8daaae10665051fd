"""Accuracy and cost of the surrogates.

Tables 2.1, 2.5 and 2.6 and Figure 2.6 of Carlier (2024), on the bundled braking example with uniform designs. The error
is the mean of the runs' RMSEs, with each channel divided by its standard deviation. Every setting is tuned within the
training runs, so the validation and test sets are both unseen. Times are CPU seconds, and training includes compiling.
The networks are in the style of the thesis, which does not give their sizes. Each model is trained once, and the
intervals come from resampling the test runs.
"""

import numpy as np
import pandas as pd

from benchmarks.harness import seconds
from experiments.harness import Record
from experiments.shared import experts
from experiments.shared.verdicts import TIE, Interval, bootstrap, every
from jaxcal.examples import braking

SOURCE = "Carlier (2024), chapter 2"
MODELS = {  # jaxcal's name, and the published test RMSE
    "k-NN": ("knn", 0.3903),
    "1-RF": ("forest-joint", 0.3308),
    "4-RF": ("forest", 0.3047),
    "matrix 1-RF": ("forest-matrix-joint", 0.4012),
    "matrix 4-RF": ("forest-matrix", 0.3999),
    "KRR": ("krr", 0.4009),
    "PCE": ("pce", np.nan),
    "PCA-RF": ("pca-forest", 0.3465),
    "fPCA-RF": ("fpca-forest", 0.3473),
    "sparse PCA-RF": ("spca-forest", 0.3481),
    "deep forest": ("deep-forest", 0.2791),
    "LSTM": ("lstm", 0.0665),
    "CNN": ("cnn", 0.0558),
    "GP": ("gp", np.nan),
    "time-shift": ("time-shift", np.nan),
}
QUICK = ("k-NN", "1-RF", "4-RF", "KRR", "PCE", "PCA-RF", "deep forest", "CNN")
DRAWN = ("k-NN", "KRR", "4-RF", "deep forest", "LSTM", "CNN", "time-shift")


def run(record: Record) -> None:
    designs = {part: experts.design(part, record.quick) for part in experts.SEEDS}
    truths = {part: experts.stacked(outputs) for part, (_, outputs) in designs.items()}
    spread = truths["training"].std(axis=(0, 1))
    accuracy, costs, by_step, by_run = {}, {}, {}, {}
    for label in record.size(QUICK, MODELS):
        model, published = MODELS[label]
        emulator = experts.emulator(model, record.quick)
        errors = {p: experts.stacked(emulator.predict(designs[p][0])) - truths[p] for p in ("validation", "test")}
        each = {part: np.sqrt(np.mean((e / spread) ** 2, axis=(1, 2))) for part, e in errors.items()}
        scores, by_run[label] = {part: values.mean() for part, values in each.items()}, each["test"]
        accuracy[label] = {**scores, "own estimate": emulator.relative_error, "published test": published}
        by_step[label] = np.sqrt(np.mean(errors["test"] ** 2, axis=0))
        predicting = seconds(lambda emulator=emulator: emulator.predict(designs["test"][0]), repeats=1)
        costs[label] = {
            "training (s)": experts.training_seconds(model, record.quick),
            "500 predictions (ms)": 1000 * predicting * 500 / len(truths["test"]),
        }
    columns = [f"{name} ({unit})" for name, unit in braking.UNITS.items()]
    by_channel = {
        label: dict(zip(columns, np.sqrt(np.mean(e**2, axis=0)), strict=True)) for label, e in by_step.items()
    }
    record.numbers(
        runs={part: len(truths[part]) for part in designs}, seeds=[*map(record.seed, experts.SEEDS.values())]
    )
    for name, rows, caption in (
        ("channels", by_channel, "Test RMSE by channel (Table 2.1)."),
        ("accuracy", accuracy, "Error of each surrogate; the published errors are of other data (Table 2.5)."),
        ("cost", costs, "CPU time to train and to predict (Table 2.6)."),
    ):
        record.table(name, [{"model": label, **row} for label, row in rows.items()], caption)
    draw_errors(record, by_step)
    judge(record, by_run, pd.DataFrame(costs).T["training (s)"])


def draw_errors(record: Record, by_step: dict[str, np.ndarray]) -> None:
    axes = record.figure("steps", "Test RMSE at each time step (Figure 2.6).", 2, 2, sharex=True)
    for channel, (panel, (name, unit)) in enumerate(zip(axes.flat, braking.UNITS.items(), strict=True)):
        for label in (label for label in DRAWN if label in by_step):
            error = by_step[label][:, channel]
            panel.semilogy(braking.TIME, np.where(error > 0, error, np.nan), label=label, lw=1.2)
        top = 2 * max(error[:, channel].max() for error in by_step.values())
        panel.set(title=name, ylabel=f"RMSE ({unit})", ylim=(top / 3e4, top))
    for panel in axes[-1]:
        panel.set_xlabel("time (s)")
    panel.figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)


def judge(record: Record, errors: dict[str, np.ndarray], training: pd.Series) -> None:
    in_thesis = sorted((name for name in errors if np.isfinite(MODELS[name][1])), key=lambda name: errors[name].mean())
    classical = [name for name in in_thesis if name not in ("CNN", "LSTM")]

    def over(first: str, second: str) -> Interval:
        return bootstrap(lambda rows: errors[first][rows].mean() / errors[second][rows].mean(), len(errors[first]))

    def claim(text: str, *pairs: tuple[str, str], level: float = 1, tie: float = TIE) -> None:
        """That the first model of each pair has less than ``level`` times the error of the second."""
        ratios = {pair: over(*pair) for pair in pairs}
        evidence = "; ".join(f"{first} over {second} {ratio}" for (first, second), ratio in ratios.items())
        holds = every(*(ratio.below(level, tie) for ratio in ratios.values()))
        record.claim(SOURCE, text, holds, f"Ratio of test errors: {evidence}.", private=True)

    def rival(name: str, field: list[str]) -> tuple[str, str]:
        return name, next(other for other in field if other != name)

    claim("The CNN is the most accurate of its models.", rival("CNN", in_thesis))
    claim("The CNN's error is at least five times below 4-RF's.", ("CNN", "4-RF"), level=0.2)
    claim("A forest for each channel beats one forest in all.", ("4-RF", "1-RF"))
    claim("4-RF beats k-NN and KRR.", ("4-RF", "k-NN"), ("4-RF", "KRR"))
    claim("The deep forest has a lower error than the classical models.", rival("deep forest", classical))
    timed = training[["KRR", "4-RF", "CNN"]]
    slower = timed.to_numpy()[1:] / timed.to_numpy()[:-1]
    record.claim(
        SOURCE,
        "KRR trains faster than 4-RF, and 4-RF faster than the CNN.",
        every(*(Interval(factor, factor / 2, 2 * factor).above(1) for factor in slower)),
        f"CPU seconds: {', '.join(f'{name} {spent:.2g}' for name, spent in timed.items())}. Each was timed once, with "
        "its compiling, so a factor under two is a tie.",
        private=True,
    )
    if record.quick:
        return
    claim("The LSTM beats every model that is no network.", ("LSTM", classical[0]))
    reduced = [("4-RF", name) for name in ("PCA-RF", "fPCA-RF", "sparse PCA-RF")]
    claim("No reduced basis improves on 4-RF by more than a tie.", *reduced, level=1 + TIE, tie=0)
    claim("Forests do worse with time as an input.", ("1-RF", "matrix 1-RF"), ("4-RF", "matrix 4-RF"))
