= Related work <related>

*Calibration through an emulator.* Kennedy and O'Hagan (2001) set out the Bayesian calibration of computer models. One
Gaussian process stands for the simulator and another for its discrepancy from reality, and both are inferred with the
parameters. Higdon et al. (2008) extend this to long outputs by emulating the weights of a few basis functions. jaxcal's
emulator has that form too. It differs in choosing its runs in rounds, near the posterior, in place of one design over
the prior.

*Methods that choose their runs.* Derivative-free least squares, such as DFO-LS (Cartis et al. 2019), models the residual
vector near the best run and gives a point estimate. Ensemble smoothers such as ES-MDA (Emerick and Reynolds 2013) move a
whole ensemble by linear updates. They handle very many parameters and run in parallel, but are exact only for a linear
model with Gaussian noise and prior. Variational Bayesian Monte Carlo (VBMC; Acerbi 2018) fits a Gaussian process to the
log posterior, and picks runs that improve a variational approximation. It sees one number from each run, where jaxcal
sees the whole series. @peers compares jaxcal with DFO-LS and ES-MDA.

*Simulation-based inference.* When a simulator is random and has no tractable likelihood, one can compare summaries, as
ABC and synthetic likelihood do (Price et al. 2018), or train a network to give the posterior or the likelihood. Cranmer
et al. (2020) review both kinds. Most of this paper concerns the other case, a deterministic simulator whose output is
measured with noise.

*Losses for series.* Dynamic time warping forgives shifts in time but has no smooth gradient. Soft-DTW (Cuturi and
Blondel 2017) replaces its minimum by a soft one. jaxcal offers both as losses for a fit. Neither is the likelihood of a
noise model, so the default posterior does not use them.

*Software.* jaxcal's parts are pure functions in JAX (Bradbury et al. 2018). It takes its gradient moves from BlackJAX
(Cabezas et al. 2024), and accepts priors and whole models from NumPyro (Phan et al. 2019). It has its own tempering loop,
which keeps each particle's likelihood where BlackJAX's computes it again. Its optimisers are differentiated implicitly,
as in Blondel et al. (2022).
