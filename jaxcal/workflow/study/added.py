"""Old points that lack the runs of an added experiment."""

from collections.abc import Sequence

import numpy as np

from jaxcal.runs.records import Job, Request
from jaxcal.runs.store.conditions import describe_conditions
from jaxcal.runs.store.identity import digest
from jaxcal.workflow.study.evaluations import Evaluations

_PHASE = "added experiment"


def missing_runs(evaluations: Evaluations, pending: Sequence[Job], room: int) -> list[Request] | None:
    """The runs that finish the most useful old points, in up to half of the ``room`` that the budget has left.

    They are asked for once. The list is empty while they are pending, and None is returned after that.
    """
    if any(job.phase == _PHASE for job in pending):
        return []
    if not (partial := evaluations.partial_points(pending)):
        return None
    problem, cases = evaluations.problem, evaluations.problem.cases
    experiments = digest(repr(sorted(repr((describe_conditions(c.conditions), sorted(c.own))) for c in cases)))
    if any(run.job.request.labels.get("completes") == experiments for run in evaluations.runs):
        return None
    n = 2 * (len(problem.space.names) + 1)
    partial = sorted(partial, key=lambda point: (len(point.missing), point.misfit))[: max(n, len(partial) // 2)]
    requests: list[Request] = []
    for index in _farthest_points(np.array([problem.space.encode(point.values) for point in partial]), n):
        point = partial[index]
        if len(requests) + len(point.missing) > (room // 2 if requests else room):
            break
        for c in point.missing:
            inputs = {name: point.values[column] for name, column in problem.columns(cases[c]).items()}
            labels = {"point": point.label, "case": c, "phase": _PHASE, "completes": experiments}
            requests.append(Request(inputs, cases[c].conditions, labels))
    return requests or None


def _farthest_points(points: np.ndarray, n: int) -> list[int]:
    """Up to ``n`` indices by farthest-point sampling, starting from the first point."""
    chosen, distances = [0], np.linalg.norm(points - points[0], axis=1)
    while len(chosen) < n and distances.max() > 0:
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(points - points[chosen[-1]], axis=1))
    return chosen
