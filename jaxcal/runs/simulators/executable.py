"""A program as the simulator."""

import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from jaxcal.data.axis import axis_of
from jaxcal.data.files import PathName, to_json
from jaxcal.data.series import Series, as_output
from jaxcal.errors import JaxcalError
from jaxcal.runs.records import Job
from jaxcal.runs.simulators.base import Adapter, RunFailed
from jaxcal.runs.simulators.scratch import copy_into, read_logs, run_folder
from jaxcal.runs.simulators.templates import Placeholders
from jaxcal.runs.store.identity import digest, file_digest, file_parts, source_digest
from jaxcal.runs.workers.processes import kill_tree

_INPUT = "input.json"
_LOGS = ("jaxcal-{}.log", "jaxcal-postprocess-{}.log")  # of each command's stdout and stderr


class Executable(Adapter):
    """A program that is started without a shell, in a fresh folder for each run.

    In the command and in templates, ``{input}`` stands for a JSON file of the parameters and conditions by name,
    ``{output}`` for the table to write, ``{seed}`` for the run's seed, and ``{name}`` or ``{name:12.4e}`` for the
    value of a parameter or condition. ``{0.013 * name}`` is an expression. Other braces are left alone.

    Args:
        command: The program and its arguments.
        templates: For each file to write in the run's folder, the template to fill.
        files: Files and folders to copy into the run's folder.
        output: The table that the program writes in that folder, or ``"stdout"``.
        time: The name of the table's time column.
        postprocess: What turns the program's own output into a table: a second command, which runs in the same folder
            and writes ``output``, or a function that takes that folder as a ``Path`` and returns the series.
        folder: Where relative paths start. The current folder by default.
        version: Your name for this simulator. A store then compares only this name, and makes no run to check.
    """

    reads_files = True
    needs_own_process = True  # a worker outlives jaxcal long enough to end the program, even after a kill

    def __init__(
        self,
        command: Sequence[PathName],
        *,
        templates: Mapping[str, PathName] | None = None,
        files: Iterable[PathName] = (),
        output: str = "output.csv",
        time: str = "time",
        postprocess: Sequence[PathName] | Callable[[Path], Any] | None = None,
        folder: PathName = ".",
        version: str | None = None,
    ) -> None:
        self.reader = postprocess if callable(postprocess) else None
        commands = [command] if postprocess is None or callable(postprocess) else [command, postprocess]
        if any(isinstance(one, str | os.PathLike) or not one for one in commands):
            raise JaxcalError('The command must be a list, such as ["./sim", "{input}", "{output}"]. No shell is used.')
        home, self._reader_source = Path(folder).absolute(), self.reader and source_digest(self.reader)
        self.output = _inside_run_folder(_LOGS[len(commands) - 1].format(output) if output == "stdout" else output)
        self.time, self.version = time, version
        self.files = [_existing(home, path) for path in files]
        self.templates = {
            _inside_run_folder(name): _existing(home, path).read_bytes().decode(errors="surrogateescape")
            for name, path in (templates or {}).items()
        }
        own = {_INPUT, self.output, *self.templates, *(path.name for path in self.files)}
        self.command, *later = self._commands = [_located(home, own, *map(str, one)) for one in commands]
        self._words = {f"argument {i}" if i else "the program": word for i, word in enumerate(self.command)}
        self._words |= {f"word {i + 1} of postprocess": word for one in later for i, word in enumerate(one)}
        self._placeholders = Placeholders([*self._words.values(), *self.templates.values()])
        self.takes_seed = self._placeholders.mentions("seed")

    @property
    def identity(self) -> dict[str, str]:
        parts = {"the number of arguments": str(len(self.command) - 1), "the output": f"{self.output}, {self.time}"}
        for part, word in self._words.items():
            parts[part] = (file_digest(word) or digest(Path(word).name)) if Path(word).is_absolute() else digest(word)
        if self._reader_source:
            parts["the source of postprocess"] = self._reader_source
        parts["the set of files"] = digest(repr(sorted([*self.templates, *(path.name for path in self.files)])))
        parts |= {f"the template of {name}": digest(text) for name, text in self.templates.items()}
        return file_parts(self.named_files()) | parts

    def named_files(self) -> dict[str, list[Path]]:
        files = {}
        for part, word in self._words.items():
            if Path(word).is_absolute():
                files[part] = [Path(word)]
            elif (option := Path(word.partition("=")[2])).is_absolute():
                files[f"the file in {part}"] = [option]
        for path in self.files:
            inside = (file for file in sorted(path.rglob("*")) if "__pycache__" not in file.parts and file.is_file())
            files[path.name] = [path, *inside]
        return files

    def rounded(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return self._placeholders.rounded(inputs)

    def check(self, names: Sequence[str], conditions: Sequence[Mapping[str, Any]]) -> None:
        condition_names = {name for each in conditions for name in each}
        if clashes := sorted(condition_names.intersection(names)):
            raise JaxcalError(f"{clashes[0]!r} is both a parameter and a condition. Rename one.")
        known = {*names, *condition_names, "seed", "input", "output"}
        self._placeholders.check(known)
        used = self._placeholders.used(known)
        for each in conditions:
            if lacking := sorted(used & condition_names - each.keys()):
                raise JaxcalError(
                    f"A placeholder needs {lacking[0]!r}, which only some experiments have. Give it to all."
                )
            self._placeholders.check_values(each)
        by_placeholder = self.templates or used.intersection(names)
        if by_placeholder and "input" not in used and (unused := [name for name in names if name not in used]):
            raise JaxcalError(
                f"The program never gets {', '.join(unused)}. Write {{{unused[0]}}} in a template or in the command, "
                "or pass {input}. An expression is filled only if all of its names are parameters or conditions."
            )

    def check_values(self, name: str, values: Iterable[Any]) -> None:
        self._placeholders.check([name])
        for value in values:
            self._placeholders.check_values({name: value})

    def input_files(self, inputs: Mapping[str, Any], conditions: Mapping[str, Any]) -> dict[str, bytes]:
        self._placeholders.check([*conditions, *inputs, "seed", "input", "output"])
        inputs = {**inputs, **self.rounded(inputs)}
        values = {"seed": 0, **conditions, **inputs, "input": _INPUT, "output": self.output}
        files = {Path(name).as_posix(): self._placeholders.fill(text, values) for name, text in self.templates.items()}
        if self._placeholders.mentions("input"):
            files[_INPUT] = to_json({**conditions, **inputs})
        return {name: text.encode(errors="surrogateescape") for name, text in files.items()}

    def warm_up(self) -> None:
        import_module("jaxcal.data.readers")

    def run(self, job: Job) -> Series:
        from jaxcal.data.readers import read_output  # slow to import, and few studies need it

        with run_folder() as name:
            folder, axis = Path(name), axis_of(job.request.conditions)
            for index, command in enumerate(self._prepare(job, folder)):
                _run_command(command, folder, _LOGS[index], "The postprocess command" if index else "The program")
            if self.reader is None and not (folder / self.output).is_file():
                raise RunFailed("no output", f"The program wrote no {self.output}.", read_logs(folder))
            try:
                if self.reader:
                    return as_output(self.reader(folder), axis)
                return read_output(folder / self.output, self.time, axis)
            except JaxcalError as error:
                raise RunFailed("bad output", str(error).replace(name + os.sep, ""), read_logs(folder)) from None

    def _prepare(self, job: Job, folder: Path) -> list[list[str]]:
        """Fill the run's folder, and return its commands."""
        values = {**job.request.conditions, **job.request.values, **self.rounded(job.request.values)}
        (folder / _INPUT).write_text(to_json(values))
        copy_into(folder, self.files)
        (folder / self.output).unlink(missing_ok=True)  # the copy of an old output, which would pass for this run's
        for name in (self.output, *self.templates):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        values = {"seed": job.seed, **values, "input": folder / _INPUT, "output": folder / self.output}
        for name, text in self.templates.items():
            (folder / name).write_bytes(self._placeholders.fill(text, values).encode(errors="surrogateescape"))
        return [[one[0], *(self._placeholders.fill(word, values) for word in one[1:])] for one in self._commands]


def _run_command(command: list[str], folder: Path, logs: str, subject: str) -> None:
    with (folder / logs.format("stdout")).open("wb") as stdout, (folder / logs.format("stderr")).open("wb") as stderr:
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
    try:
        code = process.wait()
    except BaseException:
        kill_tree(process.pid)
        raise
    if code < 0:
        raise RunFailed("crash", f"{subject} died: {signal.strsignal(-code)}.", read_logs(folder))
    if code:
        raise RunFailed("exit code", f"{subject} ended with exit code {code}.", read_logs(folder))


def _located(home: Path, own: set[str], program: str, *arguments: str) -> list[str]:
    """The run starts elsewhere, so an argument that names one of the user's files needs its full path."""
    return [_find_program(home, program)] + [
        str(home / word) if os.path.normpath(word) not in own and os.path.isfile(home / word) else word  # noqa: PTH113
        for word in arguments
    ]


def _find_program(home: Path, program: str) -> str:
    if found := shutil.which(home / program) or (Path(program).name == program and shutil.which(program)):
        return str(Path(found).absolute())
    if (home / program).is_file():
        raise JaxcalError(f"{home / program} is not executable. Run chmod +x on it, or name its interpreter first.")
    raise JaxcalError(f"The program {program!r} is neither in {home} nor on the PATH. Check the command.")


def _existing(home: Path, path: PathName) -> Path:
    if not (home / path).exists():
        raise JaxcalError(f"The simulator's file {home / path} does not exist. Check its path.")
    return home / path


def _inside_run_folder(name: str) -> str:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise JaxcalError(f"{name!r} lies outside the run's own folder, so runs would share it. Give a plain name.")
    return os.path.normpath(name)
