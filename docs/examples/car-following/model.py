"""The intelligent driver model (Treiber, Hennecke and Helbing, 2000), driven by a measured leader."""

from math import sqrt

import numpy as np

HARDEST_BRAKING, HARDEST_ACCELERATION = -9.0, 6.0  # m/s²


def acceleration(p, speed, gap, lead_speed):
    approach = speed * (speed - lead_speed) / (2 * sqrt(p["a_max"] * p["b"]))
    desired_gap = p["s0"] + max(speed * p["T"] + approach, 0.0)
    free_road, crowding = (speed / p["v0"]) ** 4, (desired_gap / max(gap, 0.1)) ** 2
    return min(max(p["a_max"] * (1 - free_road - crowding), HARDEST_BRAKING), HARDEST_ACCELERATION)


def simulate(p, conditions):
    """The spacing behind the leader. Of the follower's own log, only the first sample is used."""
    time, leader = conditions["time"], conditions["x_leader"]
    speed, positions = float(conditions["v_follower"][0]), [float(conditions["x_follower"][0])]
    steps = zip(np.diff(time).tolist(), leader.tolist(), conditions["v_leader"].tolist(), strict=False)
    for step, lead_position, lead_speed in steps:
        next_speed = max(speed + step * acceleration(p, speed, lead_position - positions[-1], lead_speed), 0.0)
        positions.append(positions[-1] + step * (speed + next_speed) / 2)
        speed = next_speed
    return {"time": time, "spacing": leader - positions}
