#import "../results.typ": *
#import "../format.typ": *

= The sources' studies on stand-ins <thesis>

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
#let on-simulator(method) = score(method).at("on simulator")
#let on-design = scores.filter(row => row.runs > study.numbers.design_runs).sorted(key: row => row.at("on simulator"))
#let best = on-design.first()
#let ours = score("jaxcal fit")
#let spread(row, place) = {
  let sd = row.at("sd " + place)
  [#num(row.at(place))#if sd != none and sd > 1e-4 [ ± #num(sd, digits: 1)]]
}

@scores repeats the thesis's comparison over #study.seeds.len() seeds, on one synthetic record. Its methods share a
time-shift surrogate of #num(study.numbers.design_runs) runs. "Alg 4" is its tempered SMC, and RD-SMC its ABC sampler
with shrinking tolerances. Gradient descent, corrected RD-SMC and synthetic likelihood are our additions. The best on the
simulator is #best.method, at #num(best.at("on simulator")). `fit` scores #num(ours.at("on simulator")) from
a median of #about(ours.runs) runs, #against(ours.at("on simulator"), best.at("on simulator")) that best. It minimises another loss,
though, since the thesis's score standardises each series by its own moments and so ignores offsets and gains.

RD-SMC stops when no particle meets its tolerance $h_0 k^(-1 slash gamma)$, so it needs about
$(h_0 slash min d)^gamma$ rounds. The thesis's $gamma = 6$ would take thousands on our record. With $gamma = 3$ it stops
after #study.numbers.rd_smc_rounds. Its mean then scores #num(on-simulator("RD-SMC as printed, mean")) as printed, and
#num(on-simulator("RD-SMC, mean")) with exact draws in place of Algorithm 6. So it is a good optimiser when it is run to
its end, as the thesis found.

#figure(
  ruled(
    ([Method], [Simulator runs], [The thesis's score], [jaxcal's s-RMSE]),
    scores.map(row => (row.method, calc.round(row.runs), spread(row, "on simulator"), row.at("jaxcal's s-RMSE"))),
  ),
  caption: [Calibration of the stand-in on an accurate surrogate, scored on the simulator. Lower is better. Each figure is
    the median over seeds, ± the standard deviation where it shows.],
) <scores>

#let poor = experiment("poor_surrogate")
#let on-poor(method) = record("poor_surrogate", "scores", method)
#let tempered = on-poor("Alg 4, mean")

The time-shift surrogate is nearly exact, with a median model error of #about(study.numbers.held_out_model_error). The thesis's was
not, and several of its conclusions are about methods that exploit a surrogate's errors. @poor therefore repeats its table
on #poor.seeds.len() CNNs whose training we cut short, to a median model error of #about(poor.numbers.held_out_model_error),
which is near the errors that the thesis reports at its estimates. The optimisers, RD-SMC and Algorithm 4 then score alike
on the simulator, and the seeds cannot rank them. We do not see the thesis's failure of Algorithm 4: in the median, it ends
where only #percent(tempered.at("model error rank")) of held-out runs have a smaller model error. Where a surrogate is
wrong depends on the simulator, so this does not refute the thesis.

#figure(
  ruled(
    ([Method], [Score on the surrogate], [Score on the simulator], [Model error], [Held-out runs with less]),
    records("poor_surrogate", "scores").map(row => (
      row.method, spread(row, "on surrogate"), spread(row, "on simulator"), row.at("model error"),
      percent(row.at("model error rank")),
    )),
    align: (left, left, left, right, right),
  ),
  caption: [The thesis's own methods and prior, on surrogates as poor as its own. Figures are medians over seeds, ± the
    standard deviation. The model error is the score between the surrogate's run and the simulator's, at the estimate.],
) <poor>

#let matches(method) = record("runs_to_match", "runs", method).values().slice(1)

The thesis reports about 5,500 runs to match random search on its own simulator (compare @random). That figure counts the
runs that it used, and is not a minimum. On #matches("jaxcal fit").len() other braking problems, we counted the runs that
match the best of #num(row("runs", "braking-0", "random search").peer_value) random ones. Given the time-shift network and a
small design, picked with hindsight, Powell's method does it in #span(matches("Powell").filter(runs => runs != none)) runs,
and jaxcal's default in #span(matches("jaxcal calibrate")). Most of the distance from the thesis's figure thus lies in the
problem, the surrogate and the size of the design.

#figure(
  picture("calibration_study", "random_search", width: 72%),
  caption: [The score that random search reaches with high probability on the stand-in, and each method's median score
    at the runs that it used.],
) <random>

== The oracle inequality

#let slopes = records("oracle_inequality", "slopes")

Mangeant and Rachdi (2012) bound the excess risk of a contrast estimate from $n$ observations and $m$ runs. With high
probability it is at most a constant times $1 slash sqrt(n) + 1 slash sqrt(m)$, apart from a bias term. The slides give no
constants, so we test the rate, with the log contrast on a Gaussian model whose excess risk has a closed form. As $n = m$
grows, an upper quantile of that risk has the log-log slope #bracketed(slopes.first(), digits: 2), where the bound has
$-1 slash 2$. The slopes in $n$ alone and in $m$ alone are #bracketed(slopes.at(1), digits: 2) and
#bracketed(slopes.at(2), digits: 2). A smooth risk is quadratic near its minimum, so a rate better than the bound's is to
be expected.
