"""Accuracy and cost of the surrogates.

Tables 2.1, 2.5 and 2.6 and Figure 2.6 of Carlier (2024), on the bundled braking example with uniform designs. The error
is the mean of the runs' RMSEs, with each channel divided by its standard deviation. Every setting is tuned within the
training runs, so the validation and test sets are both unseen. Times are CPU seconds, and training includes compiling.
The networks are in the style of the thesis, which does not give their sizes.
"""

import numpy as np
import pandas as pd

from benchmarks.harness import seconds
from experiments.harness import Record
from experiments.shared import experts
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
    accuracy, costs, by_step = {}, {}, {}
    for label in record.size(QUICK, MODELS):
        model, published = MODELS[label]
        emulator = experts.emulator(model, record.quick)
        errors = {p: experts.stacked(emulator.predict(designs[p][0])) - truths[p] for p in ("validation", "test")}
        scores = {part: np.sqrt(np.mean((e / spread) ** 2, axis=(1, 2))).mean() for part, e in errors.items()}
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
    judge(record, pd.DataFrame(accuracy).T, pd.DataFrame(costs).T)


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


def judge(record: Record, accuracy: pd.DataFrame, costs: pd.DataFrame) -> None:
    error, training = accuracy["test"], costs["training (s)"]
    in_thesis = accuracy.dropna()["test"]
    classical = in_thesis.drop(["CNN", "LSTM"], errors="ignore")

    def claim(text: str, holds: bool, *labels: str, values: pd.Series = error, what: str = "Test error") -> None:
        record.claim(SOURCE, text, holds, f"{what}: {', '.join(f'{k} {values[k]:.3g}' for k in labels)}.")

    claim("The CNN is the most accurate of its models.", in_thesis.idxmin() == "CNN", *in_thesis.nsmallest(3).index)
    claim("The CNN's error is at least five times below 4-RF's.", 5 * error["CNN"] < error["4-RF"], "CNN", "4-RF")
    claim("A forest for each channel beats one forest in all.", error["4-RF"] < error["1-RF"], "4-RF", "1-RF")
    claim("4-RF beats k-NN and KRR.", error["4-RF"] < min(error["k-NN"], error["KRR"]), "4-RF", "k-NN", "KRR")
    best_classical = classical.nsmallest(3).index
    claim("The deep forest is the best model that is no network.", best_classical[0] == "deep forest", *best_classical)
    timed = training[["KRR", "4-RF", "CNN"]]
    claim(
        "KRR trains faster than 4-RF, and 4-RF faster than the CNN.",
        timed.is_monotonic_increasing,
        *timed.index,
        values=timed,
        what="CPU seconds",
    )
    if record.quick:
        return
    claim("The LSTM beats every model that is no network.", error["LSTM"] < classical.min(), "LSTM", classical.idxmin())
    reduced = ["PCA-RF", "fPCA-RF", "sparse PCA-RF"]
    claim("No reduced basis improves on 4-RF.", error[reduced].min() > error["4-RF"], "4-RF", *reduced)
    pairs = [("matrix 1-RF", "1-RF"), ("matrix 4-RF", "4-RF")]
    worse = all(error[matrix] > error[vector] for matrix, vector in pairs)
    claim("Forests do worse with time as an input.", worse, *pairs[0], *pairs[1])
