"""HYMOD (Boyle, 2001): a soil store that spills into three quick reservoirs and a slow one."""

from scipy.signal import lfilter

LITRES_PER_SECOND = 1.783e6 / 86400  # of 1 mm a day on 1.783 km²


def hymod(p, conditions):
    soil, excess, full = 0.0, [], p["capacity"] / (1 + p["shape"])
    for rain, demand in zip(conditions["rain"], conditions["evaporation"], strict=True):
        level = 1 - (1 - soil / full) ** (1 / (1 + p["shape"]))
        wetter = full * (1 - max(1 - level - rain / p["capacity"], 0) ** (1 + p["shape"]))
        excess.append(rain - (wetter - soil))
        soil = wetter * max(1 - demand / full, 0)
    quick, slow = excess, lfilter([p["k_slow"]], [1, p["k_slow"] - 1], excess)
    for _ in range(3):
        quick = lfilter([p["k_quick"]], [1, p["k_quick"] - 1], quick)
    flow = p["quick_share"] * quick + (1 - p["quick_share"]) * slow
    return {"time": conditions["time"], "flow": LITRES_PER_SECOND * flow}
