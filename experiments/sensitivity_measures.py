"""Four measures of sensitivity on the braking simulator.

Figures B.1 to B.5 and Table B.1 of Carlier (2024), with uniform inputs on the design box. The thesis computes all four
on random forests. Here impurity and permutation importance come from forests, and Sobol indices and Shapley values
from the simulator itself. Indices are summed over time.
"""

import numpy as np
import pandas as pd

import jaxcal
from experiments.harness import Record
from jaxcal.examples import braking

SOURCE = "Carlier (2024), appendix B"
NEAR_TIE = 0.15  # of two importances from one forest


def run(record: Record) -> None:
    found = jaxcal.sensitivity(
        jaxcal.Simulator(braking.simulate, jax=True),
        braking.BOUNDS,
        budget=None,
        seed=record.seed(0),
        measures=["impurity", "permutation", "shapley"],
        channels=record.size(["target_speed"], None),
    )
    measures = {
        "impurity": found.importance["impurity"],
        "permutation": found.importance["permutation"],
        "Sobol, first": found.first,
        "Sobol, total": found.total,
        "Shapley": found.importance["shapley"],
    }
    leaders = pd.DataFrame({name: table.idxmax() for name, table in measures.items()}).rename_axis("channel")
    record.table("leaders", leaders.reset_index(), "The most influential parameter by each measure (Table B.1).")
    record.table("sobol", found.intervals.reset_index(), "Overall Sobol indices with 95% intervals.")
    record.numbers(n_runs=found.n_runs)
    draw_measures(record, measures)
    draw_interactions(record, found.second)
    over_time = found.plot_over_time()
    for axes in over_time.axes:
        axes.xaxis.label.set_text("time (s)")
    record.attach("over_time", "First-order indices over time.", over_time)

    target = found.total["target_speed"]
    record.claim(
        SOURCE,
        "The ego car's initial speed has the largest Sobol index for the target's speed.",
        target.idxmax() == "ego_speed0",
        f"Its total index is {target['ego_speed0']:.3f}. As the thesis describes its scenario, the target brakes "
        "on its own there too. Its other three measures name a parameter of the target.",
    )
    largest = pd.Series({channel: table.max().max() for channel, table in found.second.items()})
    record.claim(
        SOURCE,
        "Second-order indices show no interaction.",
        largest.max() < 0.02,
        f"The largest pair explains {largest.max():.1%} of {largest.idxmax()}, against a threshold of 2%. First-order "
        f"indices sum to {found.first.sum().min():.2f} in {found.first.sum().idxmin()}.",
        private=True,
    )
    record.claim(
        SOURCE,
        "The measures do not always pick the same leading parameter.",
        (leaders.nunique(axis=1) > 1).any(),
        f"They differ on {(leaders.nunique(axis=1) > 1).sum()} of {len(leaders)} channels.",
        private=True,
    )
    if not record.quick:
        lead = {
            (name, channel): table[channel]["front_efficiency"] / table[channel].drop("front_efficiency").max()
            for name, table in list(measures.items())[:3]
            for channel in ("ego_speed", "ego_accel")
        }
        (name, channel), least = min(lead.items(), key=lambda item: item[1])
        record.claim(
            SOURCE,
            "Front brake efficiency leads for the ego's speed and acceleration, by importance and by Sobol index.",
            None if abs(least - 1) < NEAR_TIE else least > 1,
            f"It leads in {sum(ratio > 1 for ratio in lead.values())} of {len(lead)} cases, from one seed. Its {name} "
            f"importance for {channel} is {least:.2f} times the other contender's.",
            private=True,
        )


def draw_measures(record, measures):
    caption = "Each measure by channel. All but the Sobol indices are scaled to sum to 1 (Figures B.1 to B.3 and B.5)."
    first = measures["Sobol, first"]
    panels = record.figure("measures", caption, 2, 2, sharex=True, sharey=True).ravel()
    for axes, channel in zip(panels, first, strict=False):
        for k, (name, table) in enumerate(measures.items()):
            shares = table[channel] / (1 if "Sobol" in name else table[channel].sum())
            axes.barh(np.arange(len(first)) + 0.17 * (k - 2), shares, 0.17, label=name)
        axes.set_yticks(range(len(first)), first.index)
        axes.set(title=channel, ylim=(len(first) - 0.5, -0.5))
    for axes in panels[2:]:
        axes.set_xlabel("share")
    axes.figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, fontsize=8)


def draw_interactions(record, second):
    caption = "Second-order Sobol indices (Figure B.4)."
    panels = record.figure("interactions", caption, 1, len(second), sharey=True, squeeze=False)[0]
    for axes, (channel, table) in zip(panels, second.items(), strict=True):
        image = axes.imshow(table, "Blues", vmin=0, vmax=max(one.max().max() for one in second.values()))
        axes.set_xticks(range(len(table)), table.index, rotation=90, fontsize=7)
        axes.set_yticks(range(len(table)), table.index, fontsize=7)
        axes.set_title(channel, fontsize=10)
    axes.figure.colorbar(image, ax=panels, label="share of variance", shrink=0.8)
