#import "../results.typ": *
#import "../format.typ": *

#let rates = experiment("rates").numbers

= Functional aggregation and its rates <rates>

Given $M$ experts $F(t) in RR^M$ for a curve $y(t)$, Carlier (2024, chapter 3) seeks a path $W(t)$ in the simplex that
minimises

$ cal(R)(W) = 1/2 EE integral_0^1 (W(t)^top F(t) - y(t))^2 dif t = 1/2 integral_0^1 W(t)^top C(t) W(t) dif t, $

where $C(t)$ is the second moment of the experts' errors. Let $mu$ and $nu$ be the least and greatest eigenvalues of $C$
along the simplex, and $kappa = nu slash mu$. Let $B^2$ and $G^2$ bound the second moment of a sampled gradient in the
Euclidean and the maximum norm. With the corrections of @errata, the guarantees after $K$ steps are these.

- Projected descent, exact gradients, step $1 slash nu$: the squared distance to $W_star$ shrinks by
  $(1 - 1 slash kappa)^(2 K)$.
- Projected descent, sampled gradients, step $2 slash (mu (k + 1))$: the average weighted by $k$ has an expected excess
  risk of at most $2 B^2 slash (mu (K + 1))$ (Lacoste-Julien et al. 2012).
- Entropic mirror descent, sampled gradients, step $sqrt(2 log M slash K) slash G$: the uniform average has an expected
  excess risk of at most $G sqrt(2 log M slash K)$ (Bubeck 2015).

A bound shows as a slope only on an instance that makes it tight. We use synthetic instances whose optimum lies in the
interior of the simplex, on a face or at a vertex, and whose excess risk is known in closed form. @slopes sets the
slopes beside their predictions. The rate does not depend on the number $N$ of grid points, provided that the gradient
is divided by its quadrature weight, which automatic differentiation does not do. Mirror descent's advantage is in the
number of experts (@experts). With #rates.experts.last() experts and a tuned step, its excess risk is
#about(rates.run13_mirror.last()), against #about(rates.run13_projected.last()) for projected descent.

#let shown = (
  (1, "κ = 10, N = 16", [projected, exact gradients], [per step]),
  (1, "κ = 100, N = 16", [], [per step]),
  (2, "κ = 10, N = 1024", [], [per step]),
  (3, "κ = 10, N = 1024", [the same, weight left in the gradient], [per step]),
  (4, "weighted average", [projected, sampled gradients], $log K$),
  (5, "step 0.01", [], $log K$),
  (6, "step 0.2/(k+1)", [], $log K$),
  (8, "vertex", [mirror, uniform average], $log K$),
  (9, "face", [], $log K$),
  (9, "interior", [], $log K$),
  (11, "against log M", [mirror, more experts], $log log M$),
  (12, "M up to 128", [projected, more experts], $log M$),
)
#figure(
  ruled(
    ([Solver], [Setting], [Slope of log error], [Predicted], [Measured], [Prediction from]),
    shown.map(((run, setting, solver, axis)) => {
      let found = record("rates", "rates", run, setting)
      (solver, setting, axis, found.predicted, found.measured, record("rates", "basis", run, setting).basis)
    }),
  ),
  caption: [Convergence on synthetic instances. Where theory gives no slope, the reference is an independent NumPy
    implementation.],
) <slopes>

#figure(
  picture("rates", "run13", width: 76%),
  caption: [Excess risk against the number of experts on the vertex instance, at each solver's best of a few steps.],
) <experts>

#let daily = record("rates_on_load", "rates", "65 daily forecasts")
#let excess(solver) = records("rates_on_load", "rates").find(
  row => "daily" in row.experts and row.at("solver, gradients") == solver,
).at("final excess")

The thesis orders the solvers by these rates, and leaves experiments to later work. Real experts can be nearly collinear,
and then the constants matter more than the rates (@load). On daily forecasts of
electricity load, the median $kappa$ is #num(daily.at("median κ")). Sampled projected descent ends with an excess of
#about(excess("projected, sampled")) times the least risk, and mirror descent with #about(excess("mirror, sampled")).
In practice no iteration is needed. Nothing couples two times, so $W_star (t)$ solves a small quadratic programme, and
jaxcal's default solves all of them exactly. The smoothness that the thesis announces is not enforced by its feasible
set, so jaxcal can smooth $C(t)$ over time first.
#let smoothed = row("aggregation_accuracy", "kernel smoothing", "fresh RMSE")
With few scenarios, that takes the RMSE on fresh ones from #num(smoothed.peer_value) to #num(smoothed.value). The true
best weights give #num(value("aggregation_accuracy", "true best", "fresh RMSE")).

#figure(
  picture("rates_on_load", "excess", width: 80%),
  caption: [The three solvers, with the theorems' steps, on real forecasts of French electricity load. A flat line at
    the bottom has reached rounding error.],
) <load>
