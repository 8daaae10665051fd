"""Plasticity with Voce's isotropic hardening and one backstress of Armstrong and Frederick (1966)."""

from math import copysign, exp


def coupon(p, conditions):
    plastic = total = back = 0.0
    stresses = []
    for strain in conditions["strain"].tolist():
        trial = p["E"] * (strain - plastic)
        sign, step = copysign(1, trial - back), 0.0
        limit = sign * p["C"] / p["gamma"]
        for _ in range(8):  # Newton's method for the plastic step
            moved = limit + (back - limit) * exp(-p["gamma"] * step)
            unspent = p["Q"] * exp(-p["b"] * (total + step))
            excess = sign * (trial - moved) - p["E"] * step - (p["yield"] + p["Q"] - unspent)
            if excess < 1e-9:
                break
            step += excess / (p["E"] + p["gamma"] * sign * (limit - moved) + p["b"] * unspent)
        plastic, total, back = plastic + sign * step, total + step, moved
        stresses.append(p["E"] * (strain - plastic))
    return {"time": conditions["time"], "stress": stresses}
