#heading(numbering: none)[References]

#set text(size: 8.5pt)
#set par(hanging-indent: 1em, spacing: 0.55em, justify: false)

Bubeck (2015). Convex optimization: algorithms and complexity. _Foundations and Trends in Machine Learning._

Carlier (2024). _Calibration of complex system models for the construction of the digital twin of the autonomous
vehicle._ Thesis, Institut Polytechnique de Paris.

Cartis, Fiala, Marteau and Roberts (2019). Improving the flexibility and robustness of model-based derivative-free
optimization solvers. _ACM Transactions on Mathematical Software._

Dau and Chopin (2022). Waste-free sequential Monte Carlo. _Journal of the Royal Statistical Society, Series B._

Emerick and Reynolds (2013). Ensemble smoother with multiple data assimilation. _Computers & Geosciences._

Lacoste-Julien, Schmidt and Bach (2012). A simpler approach to obtaining an $O(1 slash t)$ convergence rate for the
projected stochastic subgradient method. Preprint.

Mangeant and Rachdi (2012). _Statistical learning and computer experiments._ Slides, Palaiseau.

Price, Drovandi, Lee and Nott (2018). Bayesian synthetic likelihood. _Journal of Computational and Graphical Statistics._

Rasmussen and Williams (2006). _Gaussian processes for machine learning._ MIT Press.

Rommel, Bonnans, Gregorutti and Martinon (2018). _Quantifying the closeness to a set of random curves via the mean
marginal likelihood._ Poster.

Talts, Betancourt, Simpson, Vehtari and Gelman (2018). Validating Bayesian inference algorithms with simulation-based
calibration. Preprint.
