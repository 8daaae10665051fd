#import "../results.typ": *
#import "../format.typ": *

= Errata <errata>

These concern what the sources print, in the copies that we had, and do not depend on their data. Numbers of sections
and results are the sources' own.

#let inside(input) = {
  let (low, high) = (input.low, input.high).map(edge => (edge - input.nominal) / input.at("prior sd"))
  let width = (high - low) / 200
  range(200).map(i => calc.exp(-calc.pow(low + (i + 0.5) * width, 2) / 2)).sum() * width / calc.sqrt(2 * calc.pi)
}
#let spread(sampler) = record("sampler_errata", "spreads", sampler)
#let noise = experiment("residual_noise").numbers
#let prediction(contrast) = num(record("contrast_estimation", "mean_prediction", contrast).at("n × MSE"))

*Carlier (2024), aggregation.*
- Proposition 3.4 has $mu = 2$ and $nu = M$ when $EE[F F^top] = I$. The Hessian is then $I$, so $mu = nu = 1$. Theorem 3.1
  holds but its proof does not: the factor for each step is $(1 - 1 slash M)^2$, which exceeds the proof's $1 - 2 slash M$.
- Proposition 3.5 needs the step $2 slash (mu (k + 1))$, since a constant one stalls (@slopes). Its rate is sublinear.
- In Theorem 3.2, $nu$ must bound the sampled gradient; it is not the smoothness. In Table 3.2, $exp(-K)$ should be
  $exp(-K slash kappa)$, and squared distances are compared with excess risks.

*Carlier (2024), calibration.*
- RD-SMC is an optimiser, not a posterior sampler, as no factor of prior over proposal corrects its weights. A
  parameter that the loss ignores should keep its prior standard deviation of one. It has
  #about(spread("RD-SMC as printed").estimate) as printed, and #num(spread("RD-SMC with exact draws and corrected weights").estimate) in jaxcal's corrected version.
- Algorithm 6 samples $min(f, 1)$ in place of $f$, because its test lacks a bound on $f$. On a narrow normal density, its
  draws have a standard deviation of #num(spread("Algorithm 6 as printed").estimate) in place of
  #num(spread("Algorithm 6 as printed").exact). We use it only to repeat the thesis's own study.
- The columns labelled "BSL" come from SMC with an exact Gaussian likelihood. @scores adds synthetic likelihood proper
  (Price et al. 2018).
- The design box holds only #percent(records("calibration_study", "inputs").map(inside).product()) of the prior, so most
  draws make the surrogate extrapolate. We cut the prior to the box, except in @poor.
- The s-RMSE is defined with each series' own moments, and later described with fixed weights; the tables follow the
  first. Chapter 4 takes the norm over channels, not the root mean square. The "corr" loss depends only on the two
  series' sums, and is no distance. With one record and a free covariance, the likelihood (4.2.2) is unbounded.
- The covariance for PCA should be divided by $n - 1$, not by the series' length, and the sigmoid lacks a minus sign.
- Appendix A's additive model needs the signed residual, not its absolute value. The appendix calls only the detrended
  residual stationary, and we agree. That says nothing of the raw residual, since its test also passes
  #percent(noise.walks_rejected_after) of #noise.random_walks random walks once they are filtered.

*Mangeant and Rachdi (2012).* As printed, the proposition that the mean contrast predicts a mean no worse than regression
is false. For $Y = X + epsilon$ with standard normal terms, $n$ times the mean squared error is $2$ for the contrast and
$1 + 1 slash (n - 3)$ for regression; we measure #prediction("mean") and #prediction("regression"). The risk of the log
contrast should have $EE log f(Y)$ in place of $EE log Y$.

*Rommel et al. (2018).* The numerator of the normalised density should be $f_t (y(t))$, not $y(t)$.
