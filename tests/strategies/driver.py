"""Run the search on plain functions of coordinates in the unit box."""

import json

import numpy as np

from jaxcal.strategies.history import History
from jaxcal.strategies.search import SearchState, propose


class Search:
    """A study in miniature. Its state passes through JSON, as in a store."""

    def __init__(self, *functions, p, uses=None, seed=0, **limits):
        self.functions, self.p, self.seed = functions, p, seed
        self.uses = np.ones((len(functions), p), bool) if uses is None else np.array(uses, bool)
        self.limits = {"lower": np.zeros(p), "upper": np.ones(p), "start": np.full(p, 0.5), **limits}
        self.points, self.rows, self.pending, self.state = [], [], [], SearchState()

    @property
    def history(self):
        blocks = tuple(np.array(block) for block in zip(*self.rows, strict=True)) or (np.empty((0, 1)),)
        points, pending = (np.reshape(group, (-1, self.p)) for group in (self.points, self.pending))
        return History(points, blocks, pending, self.uses, **self.limits)

    @property
    def best(self):
        return self.points[self.state.best]

    def ask(self, n=1, **options):
        state, points = propose(self.seed, self.state, self.history, n, **options)
        self.state = SearchState(**json.loads(json.dumps(state._asdict(), allow_nan=False)))
        assert len(points) <= n
        assert np.all((self.limits["lower"] <= points) & (points <= self.limits["upper"]))
        self.pending.extend(points)
        return points

    def tell(self, x):
        self.points.append(x)
        self.rows.append([function(x) for function in self.functions])

    def run(self, budget=300, workers=1, **options):
        """Finish the oldest pending run whenever every worker is busy."""
        while len(self.points) < budget:
            self.ask(workers - len(self.pending), **options)
            if not self.pending:
                break
            self.tell(self.pending.pop(0))
        return self
