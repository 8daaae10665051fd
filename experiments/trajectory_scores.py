"""The mean marginal likelihood of simulated climbs, and climbs optimised under its penalty.

Figures 1 to 6 and Table 1 of Rommel et al. (2018), whose flights are private. Here the references and the "real" climbs
are synthetic. Opt2 minimises fuel alone. Opt1 also obeys operational limits: 265 kt below 4,500 ft, a climb of at
least 1,000 ft/min, and no slowing down. The intervals come from resampling the climbs.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from experiments.harness import Record
from experiments.shared.verdicts import bootstrap, every
from jaxcal import analysis
from jaxcal.examples import climb

SOURCE = "Rommel et al. (2018)"
LABELS = ("altitude (ft)", "speed (kt)", "climb rate (ft/min)")


def run(record: Record) -> None:
    key, (n_references, n_flights, n_swept) = jax.random.key(record.seed(0)), record.size((40, 3, 1), (400, 50, 20))
    curves = climb.simulated_climbs(key, n_references + n_flights)
    references, real = curves[:n_references], curves[n_references:]
    marginals = analysis.fit_marginals(references)
    draw_marginals(record, references, real[0])
    compare_scores(record, key, references, marginals, real)
    sweep(record, references, marginals, real[:n_swept])


def operational(flight, controls):
    path = climb.rollout(flight, controls)
    altitude, speed, rate = path.values.T
    limits = [(265 + jnp.maximum(altitude - 4500, 0) / 10 - speed) / 100, (rate - 1000) / 1000, jnp.diff(speed) / 100]
    return path._replace(inequalities=jnp.concatenate([path.inequalities, *limits]))


def compare_scores(record, key, references, marginals, real):
    def optimised(rollout, flown):
        start = flown.at(climb.KNOTS)[:, 1:]
        path = analysis.penalised_control(
            Partial(rollout, climb.flight_like(flown)), marginals, start, climb.BOUNDS, [0]
        )
        return path.rollouts[0].times, path.rollouts[0].values

    groups = {"Real": real, "Opt1": [optimised(operational, one) for one in real]}
    groups["Opt2"] = [optimised(climb.rollout, one) for one in real]
    methods = {
        "MML, confidence": lambda curves: analysis.score_curves(marginals, curves).mean,
        "MML, density": lambda curves: analysis.score_curves(marginals, curves, scaling="density").mean,
        "FPCA": analysis.fit_fpca_mixture(key, references).score,
        "LS-CDE": analysis.fit_conditional_density(key, references).score,
    }
    rows, areas, by_method = [], {}, {}
    for method, score in methods.items():
        real_scores, first, second = scores = by_method[method] = np.array([score(one) for one in groups.values()])
        areas[method] = [area(real_scores, first), area(first, second)]
        cells = {name: f"{one.mean():.2g} ± {one.std():.2g}" for name, one in zip(groups, scores, strict=True)}
        rows.append({"score": method, **cells, "AUC, Real-Opt1": areas[method][0], "AUC, Opt1-Opt2": areas[method][1]})
    record.table("scores", rows, f"Mean and standard deviation of each score over {len(real)} climbs (Table 1).")

    def weakest(method, climbs):
        real_scores, first, second = by_method[method][:, climbs]
        return min(area(real_scores, first), area(first, second))

    own = bootstrap(lambda climbs: weakest("MML, confidence", climbs), len(real))
    record.claim(
        SOURCE,
        "The MML ranks real climbs above constrained optima, and those above free ones.",
        own.above(0.5),
        f"The chance of the right order is {own:.2f} for the harder pair of groups.",
        private=True,
    )
    leads = {
        rival: bootstrap(
            lambda climbs, rival=rival: weakest("MML, confidence", climbs) - weakest(rival, climbs), len(real)
        )
        for rival in ("FPCA", "LS-CDE")
    }
    record.claim(
        SOURCE,
        "The MML tells the three groups apart better than FPCA and LS-CDE.",
        every(*(lead.above(0) for lead in leads.values())),
        "Its lead in that chance is " + " and ".join(f"{lead:.2f} over {rival}" for rival, lead in leads.items()) + ".",
        private=True,
    )


def area(higher, lower):
    """The chance that one of ``higher`` exceeds one of ``lower``, with ties counting half."""
    return (1 + np.sign(higher[:, None] - lower).mean()) / 2


def sweep(record, references, marginals, real):
    weights = np.array(record.size([0, 60, 1000], [0, 45, 60, 100, 200, 1000]))
    sweeps = [climb.optimise(climb.flight_like(flown), marginals, weights) for flown in real]
    fuel, score = np.mean([(one.cost, one.score) for one in sweeps], axis=0)
    rows = [{"λ (kg)": w, "fuel (kg)": f, "score": s} for w, f, s in zip(weights, fuel, score, strict=True)]
    record.table("sweep", rows, f"Means over {len(real)} optimised climbs (Figure 6).")
    caption = "One climb under three penalties, over the references (Figure 5); and the means of the sweep (Figure 6)."
    panels = record.figure("sweep", caption, 2, 2).ravel()
    for k, axes in enumerate(panels[:3]):
        for times, values in references[:60]:
            axes.plot(times, values[:, k], color="0.85", linewidth=0.5)
        for weight in (0, 60, 1000):
            path = sweeps[0].rollouts[list(weights).index(weight)]
            axes.plot(path.times, path.values[:, k], label=f"λ = {weight} kg")
        axes.set(xlabel="time (s)", ylabel=LABELS[k])
    panels[0].legend(fontsize=8)
    panels[3].plot(fuel, score, "o-", color="0.2")
    for point, weight in zip(zip(fuel, score, strict=True), weights, strict=True):
        panels[3].annotate(weight, point, xytext=(4, -10), textcoords="offset points", fontsize=8)
    panels[3].set(xlabel="fuel (kg)", ylabel="score (normalised density)")
    panels[3].text(0.03, 0.9, "labels: λ (kg)", fontsize=8, transform=panels[3].transAxes)
    panels[3].margins(0.15)
    record.claim(
        SOURCE,
        "Fuel and score both rise with the penalty weight.",
        (np.diff([fuel, score]) >= 0).all() and fuel[-1] > fuel[0] and score[-1] > score[0],
        f"Fuel goes from {fuel[0]:.0f} to {fuel[-1]:.0f} kg, and the score from {score[0]:.2f} to {score[-1]:.2f}.",
    )


def draw_marginals(record, references, flown):
    marginals = analysis.fit_marginals([(times, values[:, 1]) for times, values in references])
    speeds, caption = np.linspace(130, 460, 200), "The speed's marginals and their use (Figures 1 to 4)."
    slices, level, bins, heat = record.figure("marginals", caption, 2, 2).ravel()

    def local(times, scaling):
        return np.array(
            analysis.score_curves(marginals, [(times, 0 * times + v) for v in speeds], scaling=scaling).local
        )

    times = np.array([45.0, 135.0, 285.0, 525.0])
    for time, density, speed in zip(times, local(times, "density").T, flown.at(times)[:, 1], strict=True):
        (line,) = slices.plot(speeds, density, label=f"{time:.0f} s")
        slices.plot(speed, np.interp(speed, speeds, density), "o", color=line.get_color())
    slices.set(xlabel=LABELS[1], ylabel="normalised density", title="Marginals, and one climb's values", ylim=(0, 1.35))
    slices.legend(fontsize=7, ncols=4, loc="upper center", columnspacing=1)

    rng = np.random.default_rng(0)
    two_modes = analysis.fit_marginals([([0, 1], rng.normal(3.5 * (i % 3 == 0), 0.7, 2)) for i in range(900)], n_bins=1)
    z = np.linspace(-2.5, 6, 300)
    density, confidence = (
        analysis.score_curves(two_modes, [(np.linspace(0, 1, 300), z)], scaling=s).local[0]
        for s in ("density", "confidence")
    )
    level.plot(z, density, color="0.2")
    level.fill_between(z, density, where=density <= density[60], color="C1", alpha=0.6)
    level.plot(z[60], density[60], "o", color="C1")
    level.set(
        xlabel="value", ylabel="normalised density", title=f"Confidence level {confidence[60]:.2f}: the shaded mass"
    )

    for times, values in references[:40]:
        bins.plot(times, values[:, 1], ".", color="C0", markersize=1)
    bins.vlines(marginals.edges, speeds[0], speeds[-1], color="0.6", linewidth=0.5)
    bins.set(xlabel="time (s)", ylabel=LABELS[1], title="Reference points in time bins")
    times = np.linspace(0, 600, 121)
    heat.figure.colorbar(heat.pcolormesh(times, speeds, local(times, "confidence"), cmap="Blues"), label="confidence")
    heat.set(xlabel="time (s)", ylabel=LABELS[1], title="Confidence levels")
    for axes in (slices, level, bins, heat):
        axes.title.set_fontsize(10)
