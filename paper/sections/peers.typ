#import "../results.typ": *
#import "../format.typ": *

#import "../curves.typ": panel
#import "../scatter.typ": scatter

= Comparison with peers <peers>

== Runs to the optimum

#let groups = (
  (name: "reference", colour: rgb("#0072b2"), rows: searches(regex("^[a-z0-9-]+$"))),
  (name: "development", colour: rgb("#999999"), rows: searches("(development)")),
  (name: "held out", colour: rgb("#d55e00"), rows: searches("(held out)")),
  (name: "NIST", colour: rgb("#009e73"), rows: searches(regex("^NIST"))),
)
#let all = groups.map(group => group.rows).flatten()
#let quiet = groups.at(2).rows.filter(row => "noisy" not in row.case and "optima" not in row.case)

We count the runs until one comes close to the best known loss. The peer is whichever of DFO-LS, DFO-LS with restarts
and SciPy's least squares needs the fewest on that problem. jaxcal needs fewer on
#all.filter(row => ratio(row) > 1).len() of #all.len() problems (@runs). Its defaults were chosen on all groups but one,
so only the held-out group is an independent test. There the peer's runs over jaxcal's have a median of
#about(median(groups.at(2).rows.map(ratio))) and a geometric mean of #about(ratio(row("runs", "all held out", "geometric mean"))). That
mean is #about(geometric(quiet.map(ratio))) without the problems that have a noisy simulator or several optima. These counts do not include knowing when to stop: left alone, `fit` makes
#span(values("runs", quantity: "stops at"), digits: 2) times as many runs.

#figure(
  grid(
    columns: 2, gutter: 0.6cm, align: horizon,
    scatter(
      groups.map(group => group + (points: group.rows.map(row => (row.peer_value, row.value)))),
      [best peer (simulator runs)], [jaxcal (simulator runs)],
    ),
    ruled(
      ([Group], [Problems], [jaxcal], [Peer], [Mean gain], [Median gain]),
      groups.map(group => (
        group.name, group.rows.len(), geometric(group.rows.map(row => row.value)),
        geometric(group.rows.map(row => row.peer_value)), geometric(group.rows.map(ratio)),
        median(group.rows.map(ratio)),
      )),
    ),
  ),
  kind: image,
  caption: [Runs to come near the optimum, with geometric means. A gain is the peer's runs over jaxcal's. A point is a problem, and jaxcal loses above the
    diagonal. The reference group has the synthetic braking problems and real logs; NIST's are certified regressions.],
) <runs>

== Posteriors

#let covered = values("coverage", quantity: "coverage")

@posterior compares the default posterior with references, and with ES-MDA (Emerick and Reynolds 2013). In repeated
calibrations of a synthetic model with known truths (Talts et al. 2018), the default intervals cover
#span(covered, digits: 2)% of the time, over parameters and kinds of noise; the target is
#row("coverage", "", "coverage").target%. On a local cluster of 32 workers, a study ends
#about(ratio(row("rounds", "Dask", "wall seconds"))) times sooner than with one.

#let braking = rows("posterior", case: regex("^braking [0-9]"), quantity: "posterior error")
#let logs = rows("posterior", quantity: "held-out RMSE")
#figure(
  grid(
    columns: 2, gutter: 1.2cm, align: top,
    ruled(
      ([Exact model], [jaxcal], [#braking.first().peer]),
      braking.map(row => (row.case, row.value, row.peer_value)),
    ),
    ruled(
      ([Real log], [Error over least squares'], [Points in the band]),
      logs.map(row => (row.case, row.value, percent(value("posterior", row.case, "band") / 100))),
      align: (left, right, right),
    ),
  ),
  kind: table,
  caption: [The default posterior, told nothing about the noise. Left: its distance from reference draws, in their
    standard deviations. That is the worst Wasserstein distance along a parameter or a principal axis. The peer's figures
    are recorded, at the same budget. Right: predictions of the held-out part of each log.],
) <posterior>

== Difficult logs, many workers and many parameters

#let field(quantity) = value("field", "all field", quantity)
#let total = row("field", "all field", "right, of").quantity.split(" ").last()
#let largest(quantity) = row("many_parameters", "1,000", quantity)

#let logs(quantity) = row("logs", "all 144", quantity)
On 18 kinds of log, with held, clipped or rounded readings, counts, drift or shared errors, intervals meant for nine cases in ten hold the truth
#about(logs("covered").value)% of the time, against #about(logs("covered").peer_value)% for least squares with a Laplace approximation.

Eight families of problems have many optima, twin modes, sharp responses, outliers or noise that grows with the reading.
On ten unseen seeds of each, #field("right, of") of the #total posteriors are right: they fit the data as well as the truth, and hold it.
#field("right and settled") of the #total are right and called settled, and #field("wrong and settled") are wrong but called settled. With
four batches of 32 runs, the median error on the braking problems is
#about(value("rounds", "4 batches, in step", "error")), and with twice as many it is
#about(value("rounds", "8 batches, in step", "error")). On a beam with a thousand stiffnesses, the draws' median
log-likelihood lies #about(largest("misfit").value) below the truth's, against #about(largest("misfit").peer_value) for
ES-MDA with the same budget and the true noise. On five random simulators of Lueckmann et al. (2021), a classifier tells
our draws from the reference's with an accuracy of
#span(values("random_simulators", case: regex("^[a-z_]+$"), quantity: "classifier"), digits: 2), where chance is one half.

#let without(rule, quantity) = row("rules", rule, quantity)
Switching rules off shows what they gain. Without the search's smooth features and scans, #num(without("guides", "right").value) of
#without("guides", "right").quantity.split(" ").last() studies with many optima are right and settled, against #num(without("guides", "right").peer_value) with them. If a round
holds only the peak and plain draws, the median error after eight batches goes from #about(without("informative", "median").peer_value) to
#about(without("informative", "median").value), and the worst from #about(without("informative", "worst").peer_value) to #about(without("informative", "worst").value).

== Populations and gradients

#let units(case, quantity) = value("populations", regex("^" + case), regex("^" + quantity))
#let direct(case, quantity) = row("gradients", case, quantity)

We hold the method of @populations against NumPyro's NUTS on the same hierarchical model, with the noise stated. On the
twelve people of the theophylline study and on fifty synthetic dampers, the mean of every centre, spread and unit lies
within #about(calc.max(..values("populations", quantity: regex("^error")))) of the reference's standard deviations. The
people had ten different doses, and take #num(units("theophylline", "runs")) runs. The dampers were all tested alike, and
take #num(units("50 dampers", "runs")). With learnt noise, three dampers take #num(units("3 dampers", "with learnt")) runs, and
five hundred take #num(units("500 dampers", "with learnt")). A person who is left out has
#about(value("populations", "theophylline", "band"))% of her samples in a band meant for nine in ten.

With compiling, the method of @gradients calibrates an oscillator of seven parameters in
#about(direct("oscillator", "CPU").value) CPU seconds, against #about(direct("oscillator", "CPU").peer_value) for NUTS. Its
worst mean is off by #about(direct("oscillator", "error of a mean").value) standard deviations. A conductivity field of 64
cells takes #about(direct("heat, 64", "the same").value) seconds. NUTS takes #about(direct("heat, 64", "CPU").peer_value) there, or
#about(direct("heat, 64", "the same").peer_value) if it is given the mode and its curvature by hand. A fit of that field takes
#about(direct("heat, 64", "seconds of a fit").value) seconds, with its restarts and its verdict, and one descent of Optimistix takes
#about(direct("heat, 64", "seconds of a fit").peer_value).
With a thousand cells, a calibration takes #about(direct("heat, 1,000", "CPU").value) seconds, and
#about(direct("heat, 1,000", "intervals").value)% of the intervals meant for nine in ten hold the truth.

== The parts, and where jaxcal loses

#let seconds = regex("^seconds$")
#let parts = (
  ([Dynamic time warping], [milliseconds per pair], row("dtw", regex("^DTW, length 650, float64"), "ms a pair")),
  ([Gradient of soft-DTW], [milliseconds per pair], row("dtw", "gradient, length 650, float64", "ms a pair")),
  ([Tempered SMC, cheap likelihood], [seconds], row("kernels", "small network", seconds)),
  ([Tempered SMC, costly likelihood], [seconds], row("kernels", "costly network", seconds)),
  ([Sequential ABC], [seconds], row("likelihood_free", "ABC-SMC", seconds)),
  ([Exact weights of many experts], [seconds], rows("aggregation", case: "exact solver, 64", quantity: seconds).sorted(key: ratio).first()),
  ([Default emulator], [error on unseen runs], row("emulator_others", "geometric mean", "")),
  ([Sobol indices], [simulator runs], rows("sensitivity", case: "to within").sorted(key: ratio).first()),
)

@parts sets the parts beside their peers, and @kernels shows how their times grow. Times are CPU times after compiling, which most peers do not need.
Our SMC asks XLA for a code generator that compiles sooner, and BlackJAX does not. @losses is
drawn from all #benchmark-names.len() benchmarks, and shows every kind of measurement in which a peer is better by more
than a tenth.

#figure(
  ruled(
    ([Part], [Measure], [jaxcal], [Peer], [The peer's figure], [Gain]),
    parts.map(((part, measure, row)) => (part, measure, row.value, row.peer, row.peer_value, [#about(ratio(row))×])),
    align: (left, left, right, left, right, right),
  ),
  caption: [The parts against their peers. Lower is better, and the gain is the peer's figure over jaxcal's.],
) <parts>

#let devices = benchmark-names.filter(name => name.split("@").first() == "kernels")
#let colour(device) = ("#0072b2", "#d55e00", "#009e73", "#cc79a7").map(rgb).at(calc.rem(devices.position(name => name == device), 4))
#let sized(row) = {
  let (kernel, size, unit) = row.case.match(regex("^(.+), ([0-9,]+) (.+)$")).captures
  row + (kernel: kernel, size: int(size.replace(",", "")), unit: unit)
}
#let timings = devices.map(device => rows(device, quantity: seconds).map(row => sized(row) + (device: device))).flatten()
#let curves(kernel) = for device in devices {
  let found = timings.filter(row => row.kernel == kernel and row.device == device)
  let curve(rows, field, dash) = (
    stroke: (paint: colour(device), thickness: 0.7pt, dash: dash), points: rows.map(row => (row.size, row.at(field))).dedup(),
  )
  (curve(found, "value", "solid"),)
  for peer in found.map(row => row.peer).dedup().filter(peer => peer != "") {
    (curve(found.filter(row => row.peer == peer), "peer_value", if "bare" in peer { "dotted" } else { "dashed" }),)
  }
}
#let exponent(kernel) = {
  let found = timings.filter(row => row.kernel == kernel and row.device == devices.first()).sorted(key: row => row.size)
  calc.log(found.last().value / found.first().value) / calc.log(found.last().size / found.first().size)
}
#let exponents(of-networks) = timings.filter(row => (row.unit == "runs") == of-networks).map(row => row.kernel).dedup().map(exponent)
Between the sizes of @kernels, the time of the samplers, losses and solvers grows as the size to a power of
#span(exponents(false), digits: 2). For the networks, which train on batches, that power is at most #about(calc.max(..exponents(true))).

#figure(
  grid(
    columns: 4, column-gutter: 0.4cm, row-gutter: 0.35cm,
    ..timings.dedup(key: row => row.kernel).map(row => panel(row.kernel, row.unit, curves(row.kernel))),
  ),
  kind: image,
  caption: [Seconds against size, on logarithmic axes, after compiling. Solid lines are jaxcal with its defaults. Dashed
    lines are BlackJAX for SMC, the CPU for the networks, and otherwise a textbook loop in JAX. Dotted lines are the bare
    likelihood or simulations. Measured on
    #listed(devices.map(device => text(fill: colour(device), benchmark(device).environment.hardware))).],
) <kernels>

// Lower bounds, ablations and jaxcal's own parts or earlier commits are no peers.
#let own = regex("^(the |best expert|jaxcal's |raw |one worker|import |[0-9a-f]{7}$)")
#let more-is-better = regex("solved|^right|^covered|in the band|effective draws|AUC")
#let shortfall(row) = {
  let (worse, better) = if more-is-better in row.quantity { (row.peer_value, row.value) } else { (row.value, row.peer_value) }
  worse / calc.max(better, 1e-12)
}
// An interval that covers as often as it should has not lost to one that covers more often.
#let covers(row) = regex("^covered|in the band") in row.quantity and row.value >= 90 / 1.1
#let lost(row) = row.peer_value != none and own not in row.peer and shortfall(row) > 1.1 and not covers(row)
#let in-words = ("best": "the best peer", "any": "any peer", "by hand": "NUTS, tuned by hand", "the same seconds": "CPU seconds")
#let worst(name) = rows(name).filter(lost).sorted(key: row => -shortfall(row)).dedup(key: row => row.quantity).map(row => (
  raw(name), row.case, in-words.at(row.quantity, default: row.quantity), row.value,
  in-words.at(row.peer, default: row.peer), row.peer_value,
))
#figure(
  ruled(
    ([Benchmark], [Worst case], [Measure], [jaxcal], [Peer], [The peer's figure]),
    benchmark-names.filter(name => name != "ablation").map(worst).sum(default: ()),
    size: 8pt,
  ),
  caption: [Where a peer is better by more than a tenth. Ablations and lower bounds do not count as peers.],
) <losses>
