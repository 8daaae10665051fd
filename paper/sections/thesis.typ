#import "../results.typ": *
#import "../format.typ": *

= The thesis's studies on a stand-in <thesis>

== Surrogates and their blends

#let accuracy = records("surrogate_accuracy", "accuracy").sorted(key: row => row.test)
#let published = accuracy.filter(row => row.at("published test") != none)
#let leader(column) = published.sorted(key: row => row.at(column)).first().model
#let blend(part, method) = record("blending", part, method).mean
#let ahead(method) = against(blend("test", method), blend("test", "CNN"))

We trained each surrogate of the thesis on #num(experiment("surrogate_accuracy").numbers.runs.training) braking runs
(@surrogates). Our copy of the thesis does not give the networks' sizes, so ours are only in its style. Among the thesis's
models, #leader("test") leads here and #leader("published test") led there. Braking starts at a time that depends on the
parameters, and a sum of fixed shapes cannot slide. jaxcal therefore adds a _time-shift_ network, a small network of time
whose units' positions come from the parameters. Its default emulator blends that network with others by the weights of
@rates. On a second braking simulator, the blend's error is
#listed(rows("emulator_braking", quantity: regex("^error$")).map(row => [#about(row.value) from #row.case.split(", ").last()])).

Weights for the thesis's experts were fitted on one unseen design and scored on another (@weights). The exact weights end
#ahead("exact") the CNN, and the thesis's exponentially weighted average (EWA) #ahead("EWA") it. The thesis reports a
very low validation error for EWA, and a high test error. We find #num(blend("validation", "EWA")) and
#num(blend("test", "EWA")). Weights that have read each scenario's own output score
#num(blend("validation", "EWA, own weights")) on the validation set. Such a leak could explain a gap, but without the
data that is a hypothesis.

#let cost(row) = record("surrogate_accuracy", "cost", row.model).at("training (s)")
#let blends = ("CNN", "deep forest", "4-RF", "hybrid 1", "hybrid 2", "EWA", "EWA, own weights", "exact", "smoothed")
#figure(
  grid(
    columns: 2, gutter: 1.2cm, align: top,
    ruled(
      ([Surrogate], [Test], [Thesis's test], [Training (CPU s)]),
      accuracy.map(row => (row.model, row.test, row.at("published test"), cost(row))),
    ),
    ruled(
      ([Expert or blend], [Validation], [Test]),
      blends.map(name => (name, blend("validation", name), blend("test", name))),
    ),
  ),
  kind: table,
  caption: [RMSE of surrogates and blends on the synthetic stand-in, over each channel's standard deviation. The left
    table pools the channels and the right one averages them. The thesis's errors are on other data and another scale,
    so only their order compares. RF is a random forest, and KRR kernel ridge regression.],
) <surrogates>

#figure(
  picture("blending", "weights", width: 74%),
  caption: [The experts' weights over time on the stand-in, by EWA, by the exact solver, and with smoothing.],
) <weights>

== Calibration

#let study = experiment("calibration_study")
#let scores = records("calibration_study", "scores")
#let score(method) = record("calibration_study", "scores", method)
#let on-design = scores.filter(row => row.runs > study.numbers.design_runs).sorted(key: row => row.at("on simulator"))
#let best = on-design.first()
#let ours = score("jaxcal fit")

@scores repeats the thesis's comparison over #study.seeds.len() seeds, on one synthetic record. Its methods share a
time-shift surrogate of #num(study.numbers.design_runs) runs. "Alg 4" is its tempered SMC, and RD-SMC its ABC sampler
with shrinking tolerances. Gradient descent, corrected RD-SMC and synthetic likelihood are our additions. The best on the simulator is "#best.method", at #num(best.at("on simulator")). RD-SMC's mode,
which won in the thesis, scores #num(score("RD-SMC, mode").at("on simulator")). `fit` scores
#num(ours.at("on simulator")) from #num(ours.runs) runs, #against(ours.at("on simulator"), best.at("on simulator")) that
best. It minimises another loss, though, since the thesis's score standardises each series by its own moments and so
ignores offsets and gains. Our surrogate is nearly exact: no method's median score differs by more than
#about(calc.max(..on-design.map(row => calc.abs(row.at("on surrogate") - row.at("on simulator"))))) between it and the
simulator. So this study says little about a sampler that exploits a surrogate's errors. @random sets the methods against random search.

#let spread(row, place) = if row.at(place) == none [–] else {
  let sd = row.at("sd " + place)
  [#num(row.at(place))#if sd != none and sd > 1e-4 [ ± #num(sd, digits: 1)]]
}
#let matches(method) = record("runs_to_match", "runs", method).values().slice(1)
#let to-match(method) = if records("runs_to_match", "runs").any(row => row.method == method) {
  matches(method).map(num).join(" / ")
} else []
#figure(
  ruled(
    ([Method], [Runs], [On the surrogate], [On the simulator], [jaxcal's s-RMSE], [Runs to match random search]),
    scores.map(row => (
      row.method, row.runs, spread(row, "on surrogate"), spread(row, "on simulator"), row.at("jaxcal's s-RMSE"),
      to-match(row.method),
    )),
  ),
  caption: [Calibration of the synthetic stand-in: medians over seeds of the thesis's score, ± the standard deviation
    where it shows. The last column is a separate study of #matches("jaxcal fit").len() braking problems: the runs that
    match the best of #num(row("runs", "braking-0", "random search").peer_value) random ones. There, a method of the
    thesis is charged the smallest of a few designs that sufficed, and a dash means that none did.],
) <scores>

The thesis reports about 5,500 runs to match random search on its own simulator. That figure counts the runs that it used,
and is not a minimum. Given a small design, picked with hindsight, and the time-shift network, Powell's method does it on our problems in
#span(matches("Powell").filter(runs => runs != none)) runs, and jaxcal's default in #span(matches("jaxcal calibrate")).
Most of the distance from the thesis's figure thus lies in the problem, the surrogate and the size of the design.

#figure(
  picture("calibration_study", "random_search", width: 72%),
  caption: [The score that random search reaches with high probability on the stand-in, and each method's median score
    at the runs that it used.],
) <random>
