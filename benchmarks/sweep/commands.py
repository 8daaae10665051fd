"""The command-line jobs. Each takes a scale, prepares its files, and returns the command's arguments."""

from pathlib import Path

import jaxcal
from benchmarks.sweep import files, servo


def after(command):
    """A command on a study that is already finished."""

    def prepare(scale):
        from jaxcal.cli.app import app

        app(["calibrate", files.study(1000 * scale, held_out=True), "--out", "finished"], standalone_mode=False)
        return command

    return prepare


def by_hand(command):
    """A command on a manual study that has 20 runs, and one that waits."""

    def prepare(scale):
        simulate = servo.simulator(1000 * scale)
        path = files.study(1000 * scale, simulator="manual = true")
        with jaxcal.Study(servo.BOUNDS, "log.csv", goal="calibrate", budget=200, store="results") as study:
            while (jobs := study.ask(1))[0].id < 20:
                for job in jobs:
                    study.tell(job.id, simulate(job.request.inputs))
        Path("told").mkdir()
        files.log(1000 * scale, f"told/run-{jobs[0].id}.csv")
        return [command, path, *["told"] * (command == "tell")]

    return prepare


COMMANDS = {
    "init, 100,000 rows": lambda k: ["init", files.log(100_000 * k)],
    "check, 1,000 samples": lambda k: ["check", files.study(1000 * k)],
    "fit, 1,000 samples": lambda k: ["fit", files.study(1000 * k)],
    "calibrate, 1,000 samples": lambda k: ["calibrate", files.study(1000 * k)],
    "calibrate again, 1,000 samples": after(["calibrate", "study.toml", "--out", "finished"]),
    "status, 1,000 samples": after(["status", "finished"]),
    **{
        f"{command}, 1,000 samples": after([command, "study.toml", "--out", "finished"])
        for command in ("validate", "predict", "suggest", "export")
    },
    "ask, 1,000 samples": by_hand("ask"),
    "tell, 1,000 samples": by_hand("tell"),
    "emulate, 200 runs": lambda k: ["emulate", files.runs(200 * k, 300)],
    "sensitivity, 1,000 samples": lambda k: ["sensitivity", files.study(1000 * k)],
    "compare, 1,000 samples": lambda k: ["compare", files.log(1000 * k), files.log(1000 * k, "other.csv", seed=1)],
    "score, 20 curves against 100": lambda k: [
        *("score", files.curves("new", 20 * k, seed=1)),
        *("--references", files.curves("flown", 100 * k, seed=2)),
    ],
}

if __name__ == "__main__":
    import sys

    Path("arguments.txt").write_text("\n".join(COMMANDS[sys.argv[1]](int(sys.argv[2]))), "utf-8")
