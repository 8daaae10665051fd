"""The report and saved results

Made-up calibrations of three sizes, each with failed runs and 4,000 draws. "First" is the first report of a
process that has already imported JAX, pandas and SciPy, as any study has; it pays for importing matplotlib and
statsmodels. The peer draws three of the report's figures (posterior, pairs of eight parameters, autocorrelation of
four residuals) with ArviZ's defaults, and both sides write them as SVG. The figures are alike, not the same.
"""

import io
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jaxcal
from benchmarks.harness import ROOT, Row, seconds
from benchmarks.made_up_results import made_up_calibration

# Parameters, channels, experiments, samples of one channel, runs.
SIZES = [(8, 4, 1, 326, 200), (30, 4, 8, 3125, 2000), (30, 4, 8, 31_250, 20_000)]
FIRST_REPORT = """
import sys, time, jax, scipy.stats
from benchmarks.bench_report import SIZES, made_up
result, start = made_up(*SIZES[0]), time.process_time()
result.report(sys.argv[1])
print(time.process_time() - start)
"""


def made_up(n_parameters, n_channels, n_experiments, samples, runs):
    counts = {"parameter": n_parameters, "channel": n_channels, "test": n_experiments}
    return made_up_calibration(*([f"{kind} {i}" for i in range(n)] for kind, n in counts.items()), samples, runs)


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        page, saved = Path(folder, "report.html"), Path(folder, "result.npz")
        first = subprocess.check_output([sys.executable, "-c", FIRST_REPORT, page], cwd=ROOT)
        yield Row("8 parameters, 1,304 samples, 200 runs", "first report (CPU s)", float(first))
        for size in SIZES:
            result, small = made_up(*size), size is SIZES[0]
            case = f"{size[0]} parameters, {len(result.series):,} samples, {size[-1]:,} runs"
            yield Row(case, "report (CPU s)", seconds(partial(result.report, page), repeats=1 + small))
            yield Row(case, "report (MB)", page.stat().st_size / 1e6, target="under 5" * small)
            yield Row(case, "save (CPU s)", seconds(partial(result.save, saved)))
            yield Row(case, "load (CPU s)", seconds(partial(jaxcal.load_result, saved)))
    yield beside_arviz(made_up(*SIZES[0]))


def beside_arviz(result) -> Row:
    import arviz
    import matplotlib.pyplot as plt

    from jaxcal.report.figures import to_svg

    data, series = result.to_arviz(), result.series
    residuals = {name: (part["measured"] - part["best"]).to_numpy() for name, part in series.groupby("channel")}

    def ours():
        return [to_svg(result.plot(name)) for name in ("posterior", "pairs", "residuals")]

    def theirs():
        for plot, source in ((arviz.plot_posterior, data), (arviz.plot_pair, data), (arviz.plot_autocorr, residuals)):
            plot(source)
            plt.savefig(io.StringIO(), format="svg")
            plt.close()

    with arviz.rc_context({"plot.max_subplots": 100}):
        return Row("8 parameters", "three figures (CPU s)", seconds(ours, 2), "ArviZ", seconds(theirs, 2))
