"""A first, commented study file for a log and a simulator."""

import textwrap
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit

from jaxcal.cli.study_file.outline import Outline, outline_of, relative
from jaxcal.data.axis import split_unit
from jaxcal.data.readers.formats import open_tables
from jaxcal.data.readers.names import find_column, find_time, full_name
from jaxcal.data.readers.table import Hints, RawTable
from jaxcal.errors import JaxcalError

_MOST_LISTED = 200

_TEMPLATE = """# jaxcal check study.toml        makes one run and plots it over the data
# jaxcal fit study.toml          finds the best parameters
# jaxcal calibrate study.toml    also finds their uncertainty
# Paths are relative to this file.

budget = 200  # the most simulator runs
# workers = 4  # runs at a time
# timeout = 600  # seconds after which a run is stopped

[simulator]
{simulator}

[parameters]
# Each is [low, high], a number that fixes it, or a table such as
# {{ prior = "normal", mean = 1500, sd = 40, start = 1480 }} or {{ bounds = [1e-4, 1], log = true }}
{parameters}

[[experiment]]
{experiment}
# window = [10, 25]  # use only this part of the log
# missing = [-9999]  # values that stand for a blank
# time_zero = "start"  # count time from the first sample used
# conditions = {{ speed0 = 50 }}  # known settings of this test
# units = {{ speed = {{ file = "km/h", simulator = "m/s" }} }}
# noise = {{ speed = {{ model = "white", sd = 0.05 }} }}  # learnt from the data if left out
{inputs}
[experiment.channels]  # the simulator's name = the log's column
{channels}
"""


def draft_study(log: Path, simulator: str | None, time: str | None, folder: Path) -> str:
    """The text of a study file to be kept in ``folder``. What only the user can know is marked TODO."""
    outline = outline_of(simulator, folder)
    with open_tables(log, Hints(tuple(filter(None, [time, *outline.outputs])))) as tables:
        experiment, clock = [_line("file", relative(log, folder))], None
        try:
            clock = find_time(time, tables[0], str(log))
            experiment.append(_line("time", tables[0].names[clock]))
        except JaxcalError:
            if time is not None:
                raise
            experiment.append('time = ""  # TODO: the column of times, or time_step = 0.1 if there is none')
        columns = {
            full_name(table, at) if len(tables) > 1 else name: table.units[at]
            for table in tables
            for at, name in enumerate(table.names)
            if name and at != (clock if table is tables[0] else table.time)
        }
        channels = [_column_line(name, tables, columns) for name in outline.outputs]
        inputs = [_column_line(name, tables, columns) for name in outline.inputs]
    if all(line.startswith("#") for line in channels):
        channels += ["# TODO: name the columns to match, each as the simulator calls it. The log has:"]
        channels += [f"# {_line(split_unit(name)[0], name, unit)}" for name, unit in columns.items()][:_MOST_LISTED]
    else:
        channels += _comment(f"The log has: {', '.join(list(columns)[:_MOST_LISTED])}")
    heading = "\n[experiment.inputs]  # logged signals that drive the simulator; put constants in conditions"
    return _TEMPLATE.format(
        simulator="\n".join(_line(key, value) for key, value in outline.section.items()),
        parameters="\n".join(_parameter_lines(outline)) or "# TODO: add the parameters, such as mass = [1400, 1600]",
        experiment="\n".join(experiment),
        inputs="\n".join([heading, *inputs, ""]) if inputs else "",
        channels="\n".join(channels),
    )


def _parameter_lines(outline: Outline) -> Iterable[str]:
    for name, bounds in outline.bounds.items():
        if bounds:
            yield _line(name, bounds)
        elif name in outline.starts:
            yield _line(name, outline.starts[name], "TODO: fixed at the model's own value; give [low, high] to fit it")
        else:
            yield _line(name, [], "TODO: [low, high]")


def _column_line(name: str, tables: list[RawTable], units: dict[str, str]) -> str:
    with suppress(JaxcalError):
        table, at = find_column(name, tables, "")
        column = full_name(table, at) if len(tables) > 1 else table.names[at]
        return _line(name, column, f"in {unit}: is the simulator's too?" if (unit := units.get(column)) else "")
    return f"# {_line(name, '', 'TODO: its column, if it was measured')}"


def _line(key: str, value: Any, remark: str = "") -> str:
    line = f"{tomlkit.key(key).as_string()} = {tomlkit.item(value).as_string()}"
    return f"{line}  # {_printable(remark)}" if remark else line


def _comment(text: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(_printable(text), 110)]


def _printable(text: str) -> str:
    """Text that cannot end its comment and start a key."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
