"""Fit one stopping model to every log in a folder: python fit_stops.py FOLDER"""

import sys
from pathlib import Path

import numpy as np

import jaxcal

STEP = 0.05  # s
PARAMETERS = {
    "deceleration": (0.5, 4),  # m/s², at 10 m/s
    "fade": (-0.1, 0.1),  # s/m: how much gentler the braking is for each m/s more
    "rise": (0.2, 4),  # s, for the braking to build up
    "crawl": (0.5, 8),  # m/s, below which the brake is eased off
}


def simulate(p, conditions):
    """Cruise until the onset, then brake to a halt."""
    since = STEP * np.arange(2000)
    speeds = [conditions["cruise"]]
    for built_up in (1 - np.exp(-since[:-1] / p["rise"])).tolist():
        speed = speeds[-1]
        braking = p["deceleration"] * np.exp(-p["fade"] * (speed - 10)) * np.tanh(speed / p["crawl"])
        speeds.append(max(speed - STEP * built_up * braking, 0.0))
    time = np.arange(0, 60, 0.1)
    return {"time": time, "speed": np.interp(time, p["onset"] + since, speeds)}


def experiment(path):
    """A log ends at standstill, so its onset lies 5 to 20 seconds before its end."""
    log = jaxcal.read_series(path, time="Time", channels={"speed": "Speed"})
    end, speed = log["time"][-1], log["speed"]
    cruise = float(np.median(speed[speed > 0.9 * speed.max()]))
    return jaxcal.Experiment(log, {"cruise": cruise}, parameters={"onset": (end - 20, end - 5)}, name=path.stem)


def fit_stops(folder, **options):
    experiments = [experiment(path) for path in sorted(Path(folder).glob("*.csv"))]
    return jaxcal.fit(simulate, PARAMETERS, experiments, budget=600, **options)


if __name__ == "__main__":
    result = fit_stops(sys.argv[1])
    print(result.summary())
    result.report("stops.html")
