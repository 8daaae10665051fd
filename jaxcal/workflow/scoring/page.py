"""The page of a ranking of curves."""

from os import PathLike

from jaxcal.report.page import Block, Facts, Notice, Plot, Section, Table, write_page
from jaxcal.report.trajectories import plot_curve, plot_ranking
from jaxcal.workflow.scoring import N_LISTED, UNUSUAL, Ranking

N_DRAWN = 6


def write_report(result: Ranking, path: str | PathLike[str]) -> None:
    listed = result.table.head(N_LISTED)
    facts = {"Curves": len(result.table), "References": len(result.references), "Scaling": result.scaling}
    strips = plot_ranking({name: result.local[name] for name in listed.index}, listed["score"])
    ranking: list[Block] = [
        Facts(facts, tiles=True),
        *([Notice(result.notes[0], result.notes[1:])] if result.notes else []),
        Plot(strips, "Red marks times at which under 5% of the references are as unlikely. Grey has no references."),
        Table(listed.round(3), f"The {len(listed)} lowest scores. 1 is the references' most likely value throughout."),
    ]
    drawn = [
        Plot(plot_curve(result.curves[name], result.references, result.channels, result.local[name] < UNUSUAL), name)
        for name in listed.index[:N_DRAWN]
    ]
    skipped = [Facts(result.skipped)] if result.skipped else []
    sections = [Section("Ranking", ranking), Section("The most unusual", drawn), Section("Left out", skipped)]
    write_page(path, "Trajectory scores", sections)
