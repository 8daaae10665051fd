#import "../results.typ": *
#import "../format.typ": *

#let slope(run, setting) = num(record("rates", "rates", run, setting).measured)

= Mirror descent under strong convexity (not refereed) <mirror>

The thesis asks whether mirror descent gains from strong convexity as projected descent does. _The arguments in this
section are our own, and have not been refereed._ Each is made at a fixed $t$ and then integrated.

*Copying the schedule fails.* The entropy's Hessian $"diag"(1 slash w)$ is unbounded, so $cal(R)$ is not strongly convex
relative to it. If $W_star$ lies on a face and no gradient holds it there, a vanishing weight obeys
$dif w slash dif s approx -c w^2$, where $s$ sums the steps. Steps of order $1 slash k$ then leave an excess of order
$1 slash log^2 k$. With exact gradients we measure a log–log slope of #slope(14, "step 2/(k+1)") for that schedule, and
#slope(14, "step 1") for a constant step. Neither is a linear rate.

*Proposition.* _Keep the weights in ${w >= delta}$ by the entropic projection $w = max(delta, c w')$, where $c$ fixes the
sum. Take the steps $eta_k = 2 slash (mu delta (k + 1))$, and let $overline(W)_K$ average the iterates with weights $k$.
Then_

$ EE cal(R)(overline(W)_K) - min_(W >= delta) cal(R)(W) <= (2 G^2) / (mu delta (K + 1)). $

_Proof._ Above the floor, $"KL"(u || w) <= norm(u - w)^2 slash (2 delta)$, so $cal(R)$ is $mu delta$-strongly convex
relative to the entropy. Let $U$ be the constrained optimum, and $d_k = EE integral "KL"(U || W_k) dif t$. One step gives

$ EE cal(R)(W_k) - cal(R)(U) <= (1 / eta_k - mu delta) d_k - d_(k + 1) / eta_k + (eta_k G^2) / 2. $

After multiplying by $k$, the first two terms are $(mu delta slash 2) (k (k - 1) d_k - (k + 1) k d_(k + 1))$, which
telescope, and the last is at most $G^2 slash (mu delta)$. Sum over $k$, divide by $K (K + 1) slash 2$, and use convexity.
#h(1fr) $square$

On the interior instance we measure a slope of #slope(15, "floor, step 2/(δ(k+1))") with the floor and its step, and
#slope(16, "no floor, step 2/(k+1)") with neither. The floor costs nothing if $W_star >= delta$, and otherwise at most
$M delta$ times the excess risk of uniform weights. But $delta <= 1 slash M$, so the logarithmic dependence on $M$ is lost.

*What remains open.* The step of @rates, with an average of the last half of the iterates, needs neither $mu$ nor a
floor. Its measured slopes are #slope(10, "interior") in the interior, #slope(10, "face") on a face and
#slope(10, "vertex") at a vertex. We have no proof of this, and no $1 slash K$ bound that is logarithmic in $M$.
