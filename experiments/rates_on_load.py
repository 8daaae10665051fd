"""The solvers of Table 3.2 (Carlier 2024) on real forecasts of electricity load.

Each week or day is a scenario of one time step. The steps and averages are the theorems', with the constants measured
on the data, and the excess is over the exact solver's risk on the same data.
"""

from benchmarks.load_experts import daily, weekly
from experiments.shared.real_rates import real_rates


def run(record):
    folder, rows = record.data("opera-load"), []
    panels = record.figure("excess", "The theorems' solvers on real forecasts of electricity load.", columns=2)
    for (name, read), axes in zip((("3 weekly forecasts", weekly), ("65 daily forecasts", daily)), panels, strict=True):
        forecasts, load = read(folder)
        rows += real_rates(record, name, (forecasts - load[:, None])[:, None], axes)
    record.table("rates", rows, "Measured convergence on real forecasts. A solver that reached rounding has no slope.")
