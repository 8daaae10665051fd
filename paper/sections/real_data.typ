#import "../results.typ": *
#import "../format.typ": *

= Studies on real data <real>

#let car(name, part) = row("car_following", name, part)
#let held(name) = {
  let found = car(name, "other")
  [#num(found.value)~m for the #name (published fit: #num(found.peer_value)~m)]
}

*Cruise controls.* We calibrated the intelligent driver model to two production cruise controls from the OpenACC
database of the European Commission's Joint Research Centre. The fit uses the first part of each log, and
#span(values("car_following", quantity: "simulator runs")) runs. On the rest, the spacing RMSE is #held("Tesla") and
#held("BMW"). The published fits come with the logs' repository, and were made by differential evolution. A cruise control is not this model, so the residual
is slow model error. On these logs and on the cascaded tanks benchmark, the predictive bands hold
#span(values("posterior", quantity: "band"), digits: 2)% of held-out points (@posterior).

*Stop signs.* Logs of automated stops from the CATS Lab share the parameters of one stopping model, and each has its own
onset. The joint fit comes near its optimum in #num(value("runs", "stop signs", "runs to within")) runs, counting each
log's run apart, and ends with a speed RMSE of #num(value("runs", "stop signs", "RMSE"))~m/s.

*Lynx and hare.* A Lotka–Volterra model of the Hudson's Bay pelts has reference draws in posteriordb. With the model as a
black box, the worst of jaxcal's posterior means is off by #about(value("posterior", "lynx", "a mean")) standard
deviations, and the worst standard deviation by #about(value("posterior", "lynx", "an sd"))%.

#let load(split, method) = row("aggregation_accuracy", "daily load, " + split + ": " + method, "RMSE")
#let winner(split) = {
  let best = rows("aggregation_accuracy", case: "daily load, " + split).sorted(key: row => row.value).first()
  ["#best.case.split(": ").last()" (#num(best.value)~MW)]
}
#let weekly = row("aggregation_accuracy", "weekly load", "RMSE")

*Electricity load.* On weekly forecasts of French load from the opera packages, the exact solver's RMSE is
#num(weekly.value)~MW, against a published #num(weekly.peer_value)~MW. On daily forecasts, the best blend depends on the
split. With every third week held out, exact weights score #num(load("every third week", "exact").value)~MW, the best
single expert #num(load("every third week", "exact").peer_value)~MW, and the winner is #winner("every third week"). With
the later weeks held out, they score #num(load("later weeks", "exact").value) and
#num(load("later weeks", "exact").peer_value)~MW, and the winner is #winner("later weeks").

#let scorers = ("confidence", "density", "FPCA mixture", "LS-CDE")
#let cases = rows("trajectory_scores", quantity: "AUC").map(row => row.case).dedup()
#let auc(case) = scorers.map(name => value("trajectory_scores", case, "AUC, " + name))
#let wins = cases.filter(case => calc.max(..auc(case).slice(0, 2)) >= calc.max(..auc(case))).len()

*Trajectories.* The mean marginal likelihood (MML) of Rommel et al. averages, over time, how typical a curve is of the
references at that time. We scored real departures from Paris against synthetic climbs with the same ends, and girls'
against boys' heights from the Berkeley Growth Study (@auc). The MML beats both of the source's baselines in #wins of
#cases.len() cases. It sees each time alone, so it cannot see a curve's shape as functional principal components do.

#figure(
  ruled(([Task], [MML, confidence], [MML, density], [FPCA mixture], [LS-CDE]), cases.map(case => (case, ..auc(case)))),
  caption: [The chance that a held-out real curve scores above one of the other kind (AUC). LS-CDE is least-squares
    conditional density estimation.],
) <auc>

#let fuel = record("contrast_estimation", "fuel", "random SFC, log contrast", "sfc")

*Fuel masses.* Mangeant and Rachdi list fuel masses, and ask for the engine's specific consumption. The log contrast gives
#num(fuel.estimate, digits: 4)~mg/(N·s), with an interval from #num(fuel.low, digits: 4) to #num(fuel.high, digits: 4).
The formula is missing from our copy, so we assumed Breguet's, with its constants. This is no published value.
