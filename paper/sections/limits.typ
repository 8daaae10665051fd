#import "../results.typ": *
#import "../format.typ": *

= Limits

- *Stand-ins.* A claim that fails on our stand-in may hold on the source's data, and the reverse. The calibrations use one
  record, and the surrogates one design, so their intervals do not allow for another. Where a source gives no
  setting, we chose one. The braking models are the kind of problem that jaxcal was developed on.
- *No search is sure to be global.* A mode that no restart finds is missing from the posterior. On published models with
  many rates, `fit` is no better than restarted local searches, and it misses one that SciPy solves.
- *Many parameters.* Beyond a few dozen, the posterior is taken to have one mode, and to be linear in a power of each
  parameter. Our large test problem is kind to that assumption.
- *Model error.* The priors of the error terms are ours, and give no guarantee of coverage. Where the model is wrong, the
  parameters are those that fit best, which need not be the physical ones.
- *Evidence.* Most benchmarks rest on a few seeds. Some peers' figures are recorded and were not run again, and the peers
  were not tuned for each problem.
- *Cost.* jaxcal spends computation to save runs. A simulator that takes microseconds is better sampled directly.
- *Hardware.* The timings come from shared machines (#benchmark("dtw").environment.hardware), whose speed varies up to twofold, and which ran two benchmarks at a time. #if benchmark-names.all(name => "@" not in name) [Speed on a GPU or TPU is unmeasured.]
- *Review.* This paper has not been refereed, and that includes the proof in @mirror.

*Reproducing this paper.* `python -m experiments` and `python -m benchmarks` make the results, and `python -m paper`
builds this document from them. The #experiment-names.len() experiments took
#about(experiment-names.map(name => experiment(name).cpu_seconds).sum() / 60) CPU minutes. Training the surrogates that
they share adds #about(records("surrogate_accuracy", "cost").map(row => row.at("training (s)")).sum() / 60). Each experiment's result
holds its seeds and library versions. We used jaxcal #experiment("rates").environment.jaxcal and JAX
#experiment("rates").environment.jax.
#for (kind, names) in stale.pairs().filter(pair => pair.last() != ()) {
  let every = if kind == "experiments" { experiment-names } else { benchmark-names }
  [ The code has changed since #if names.len() == every.len() [all the #kind] else [the #kind #listed(names.map(raw))] were run.]
}
