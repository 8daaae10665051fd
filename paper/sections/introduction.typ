#import "../results.typ": *
#import "../format.typ": *

#let matched = record("runs_to_match", "runs", "jaxcal calibrate").values().slice(1)
#let pool = row("runs", "braking-0", "random search").peer_value
#let held-out = row("runs", "all held out", "geometric mean")
#let posterior = row("posterior", "mean", "posterior error")

#pad(x: 1cm, y: 0.4em, text(size: 9.5pt)[
  *Abstract.* jaxcal is a Python and JAX toolkit that fits a simulator's parameters to measured time series and gives
  their posterior. It emulates the whole residual vector near the best runs, counts the emulator's error in the
  likelihood, averages over many kinds of measurement error, and reports as its best fit only a point that was really run.
  It also infers populations of units, and uses a simulator's gradients where there are any. On
  #matched.len() synthetic braking problems it matches the best of #num(pool) random runs after #span(matched) runs. On
  held-out problems, the best peer needs #about(ratio(held-out)) times as many runs as its search to come near the
  optimum, as a geometric mean, and #about(median(searches("(held out)").map(ratio))) times on the median problem.
  On braking problems with an exact model, its posteriors lie on average #about(posterior.value)
  standard deviations from references, against #about(posterior.peer_value) for #posterior.peer at the same budget. We also
  measure the convergence rates of functional aggregation, and give an unrefereed $1 slash K$ bound for mirror descent under
  strong convexity. Of #source-claims.len() claims that we tested from three sources, #verdicts("reproduced") are
  reproduced, #verdicts("reproduced after a correction") are reproduced after a correction, and #verdicts("not reproduced")
  are not reproduced. The other #verdicts("inconclusive") are inconclusive, because the comparison is within noise or needs
  the sources' private data.
])

= Introduction

A validation engineer has a simulator $S$ with parameters $theta in RR^p$, a record $y$ from a real test, and time for a
few hundred runs. She wants the $theta$ that fits, and an honest statement of how well the record determines it. When a
run takes minutes, the number of runs is the cost that matters.

Carlier (2024) treats this problem for an emergency-braking simulator. The thesis runs one large design, trains a
surrogate on it, and calibrates on the surrogate by optimisation, approximate Bayesian computation (ABC) or sequential
Monte Carlo (SMC). It also blends surrogates with weights that vary in time, and bounds the convergence of the solvers
that find them. Two shorter sources treat neighbouring problems. Mangeant and Rachdi (2012) estimate parameters by
matching a feature of the output's distribution. Rommel et al. (2018) score a trajectory by its closeness to a set of
reference curves. jaxcal implements all three, and adds a sequential method as its default.

*Which data are real.* The thesis's simulator and track tests are private, as are the flights of Rommel et al. We have
seen none of them. Wherever this paper says _braking_, it means a synthetic stand-in: an open model of two vehicles with
the thesis's inputs, ranges and output channels. Its "track record" is a run with correlated sensor noise and with
effects that the simulator lacks (@standin). The climbs that test the claims of Rommel et al. are simulated too. Against the
sources we therefore compare orderings, never digits. Public measured data are used in @real. Every measured number and
figure here is read from a stored result when the paper is built.

#figure(
  placement: bottom,
  picture("calibration_study", "runs", width: 74%),
  caption: [The synthetic stand-in: its track record, the nominal run and a calibrated run.],
) <standin>
