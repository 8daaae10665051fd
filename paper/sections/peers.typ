#import "../results.typ": *
#import "../format.typ": *

#import "../scatter.typ": scatter

= Comparison with peers <peers>

== Runs to the optimum

#let problems(case) = rows("runs", case: case, quantity: regex("^runs to within [0-9.]+%$")).filter(
  row => row.peer_value != none,
)
#let groups = (
  (name: "reference", colour: rgb("#0072b2"), rows: problems(regex("^[a-z0-9-]+$"))),
  (name: "development", colour: rgb("#999999"), rows: problems("(development)")),
  (name: "held out", colour: rgb("#d55e00"), rows: problems("(held out)")),
  (name: "NIST", colour: rgb("#009e73"), rows: problems(regex("^NIST"))),
)
#let geometric(values) = calc.exp(values.map(calc.ln).sum() / values.len())
#let all = groups.map(group => group.rows).flatten()
#let quiet = groups.at(2).rows.filter(row => "noisy" not in row.case and "optima" not in row.case)

We count the runs until one comes close to the best known loss. The peer is whichever of DFO-LS, DFO-LS with restarts
and SciPy's least squares needs the fewest on that problem. jaxcal needs fewer on
#all.filter(row => ratio(row) > 1).len() of #all.len() problems (@runs). Its defaults were chosen on all groups but one,
so only the held-out group is an independent test. There the ratio of runs is
#about(ratio(row("runs", "all held out", "geometric mean"))), and #about(geometric(quiet.map(ratio))) without the problems
that have a noisy simulator or several optima. These counts do not include knowing when to stop: left alone, `fit` makes
#span(values("runs", quantity: "stops at"), digits: 2) times as many runs.

#figure(
  grid(
    columns: 2, gutter: 1cm, align: horizon,
    scatter(
      groups.map(group => group + (points: group.rows.map(row => (row.peer_value, row.value)))),
      [best peer (simulator runs)], [jaxcal (simulator runs)],
    ),
    ruled(
      ([Group], [Problems], [jaxcal], [Peer], [Ratio]),
      groups.map(group => (
        group.name, group.rows.len(), geometric(group.rows.map(row => row.value)),
        geometric(group.rows.map(row => row.peer_value)), geometric(group.rows.map(ratio)),
      )),
    ),
  ),
  kind: image,
  caption: [Runs to come near the optimum, with geometric means. A point is a problem, and jaxcal loses above the
    diagonal. The reference group has the synthetic braking problems and real logs; NIST's are certified regressions.],
) <runs>

== Posteriors

#let description(name) = quoted(benchmark(name).method.split("\n\n").at(1))
#let covered = values("coverage", quantity: "coverage")
#let workers = row("workers", "", "posterior error")

@posterior compares the default posterior with references, and with ES-MDA (Emerick and Reynolds 2013). In repeated
calibrations of a synthetic model with known truths (Talts et al. 2018), the default intervals cover
#span(covered, digits: 2)% of the time, over parameters and kinds of noise; the target is
#row("coverage", "", "coverage").target%. With #workers.case, a study ends
#about(ratio(row("workers", "", "wall seconds"))) times sooner than with one, and its posterior error is
#about(workers.value) against #about(workers.peer_value).

#figure(
  benchmark-table(rows("posterior") + rows("calibrate_time")),
  caption: [The default posterior and its cost. #description("posterior")],
) <posterior>

== The parts, and the losses

#let seconds = regex("^seconds$")
#let parts = (
  Warping: rows("dtw", case: regex("length 650$"), quantity: "ms a pair"),
  SMC: rows("smc", case: "8 parameters", quantity: regex("^(compile )?seconds$")),
  ABC: rows("likelihood_free", case: "ABC-SMC", quantity: seconds),
  Aggregation: rows("aggregation", case: "exact solver, 64", quantity: seconds),
  Emulator: rows("emulator_others", case: "geometric mean"),
  "Sobol indices": rows("sensitivity", case: "to within"),
)

@parts gives a sample of the parts beside their peers. Times are CPU times with compiling apart, which most peers do
not need. The warping losses run in single precision and their peers in double. @losses lists, from all
#benchmark-names.len() benchmarks, every row in which jaxcal loses to the peer by more than a tenth.

#let line(name, row) = (name, row.case, row.quantity, row.value, row.peer, row.peer_value, ratio(row), row.target)
#let header = ([Case], [Quantity], [jaxcal], [Peer], [Peer's], [Ratio], [Target])
#figure(
  ruled(
    ([Part], ..header),
    parts.pairs().map(((name, found)) => found.map(row => line(name, row))).sum(),
  ),
  caption: [The parts against their peers. The ratio is the peer's figure over jaxcal's, and the target is the project's aim for it.],
) <parts>

// Less is better in every quantity that has a peer, but for counts of solved problems.
#let lost(row) = row.peer_value != none and "solved" not in row.quantity and row.value > 1.1 * row.peer_value
#figure(
  ruled(
    ([Benchmark], ..header),
    benchmark-names.map(name => rows(name).filter(lost).map(row => line(name.replace("_", " "), row))).sum(default: ()),
    size: 8pt,
  ),
  caption: [Where a peer is better by more than a tenth.],
) <losses>
