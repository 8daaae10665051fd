"""A program as the simulator."""

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from jaxcal.data.files import to_json
from jaxcal.data.series import Series
from jaxcal.errors import JaxcalError
from jaxcal.runs.records import Job
from jaxcal.runs.simulators.base import Adapter, RunFailed
from jaxcal.runs.simulators.scratch import read_logs, run_folder
from jaxcal.runs.store.identity import digest, file_digest, files_digest
from jaxcal.runs.workers.processes import kill_tree

_INPUT, _STDOUT, _STDERR = "input.json", "jaxcal-stdout.log", "jaxcal-stderr.log"
_PLACEHOLDER = re.compile(r"\{([^{}\n]+?)(?::([-+ #\d.]*[eEfgG]))?\}")

PathName = str | os.PathLike[str]


class Executable(Adapter):
    """A program that is started without a shell, in a fresh folder for each run.

    In the command and in templates, ``{input}`` stands for a JSON file of the parameters and conditions by name,
    ``{output}`` for the table to write, ``{seed}`` for the run's seed, and ``{name}`` or ``{name:12.4e}`` for the
    value of a parameter or condition. Other braces are left alone.

    Args:
        command: The program and its arguments.
        templates: For each file to write in the run's folder, the template to fill.
        files: Files and folders to copy into the run's folder.
        output: The table that the program writes in that folder, or ``"stdout"``.
        time: The name of the table's time column.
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
        folder: PathName = ".",
        version: str | None = None,
    ) -> None:
        if isinstance(command, str | os.PathLike) or not command:
            raise JaxcalError('The command must be a list, such as ["./sim", "{input}", "{output}"]. No shell is used.')
        home = Path(folder).absolute()
        self.output = _inside_run_folder(_STDOUT if output == "stdout" else output)
        self.time, self.version = time, version
        self.files = [_existing(home, path) for path in files]
        self.templates = {
            _inside_run_folder(name): _existing(home, path).read_bytes().decode(errors="surrogateescape")
            for name, path in (templates or {}).items()
        }
        own = {_INPUT, self.output, *self.templates, *(path.name for path in self.files)}
        program, *arguments = map(str, command)
        # The run starts elsewhere, so an argument that names one of the user's files needs its full path.
        self.command = [_find_program(home, program)] + [
            str(home / word) if os.path.normpath(word) not in own and os.path.isfile(home / word) else word  # noqa: PTH113
            for word in arguments
        ]
        self._formats: dict[str, list[str]] = {}
        for text in (*self.command, *self.templates.values()):
            for name, form in _PLACEHOLDER.findall(text):
                self._formats.setdefault(name, []).append(form)
        self.takes_seed = "seed" in self._formats

    @property
    def identity(self) -> dict[str, str]:
        parts = {"the number of arguments": str(len(self.command) - 1), "the output": f"{self.output}, {self.time}"}
        for index, word in enumerate(self.command):
            content = (file_digest(word) or digest(Path(word).name)) if Path(word).is_absolute() else digest(word)
            parts[_argument(index)] = content
        parts["the set of files"] = digest(repr(sorted([*self.templates, *(path.name for path in self.files)])))
        parts |= {f"the template of {name}": digest(text) for name, text in self.templates.items()}
        return {part: files_digest(paths) for part, paths in self.named_files().items()} | parts

    def named_files(self) -> dict[str, list[Path]]:
        files = {}
        for index, word in enumerate(self.command):
            if Path(word).is_absolute():
                files[_argument(index)] = [Path(word)]
            elif (option := Path(word.partition("=")[2])).is_absolute():
                files[f"the file in {_argument(index)}"] = [option]
        for path in self.files:
            inside = (file for file in sorted(path.rglob("*")) if "__pycache__" not in file.parts and file.is_file())
            files[path.name] = [path, *inside]
        return files

    def rounded(self, inputs: Mapping[str, Any]) -> dict[str, float]:
        values = {}
        for name, formats in self._formats.items():
            if isinstance(exact := inputs.get(name), float):
                printed = np.array([float(format(exact, each)) for each in formats])
                values[name] = float(printed[np.abs(printed - exact).argmax()])
        return values

    def check(self, names: Sequence[str], conditions: Sequence[Mapping[str, Any]]) -> None:
        condition_names = {name for each in conditions for name in each}
        if clashes := sorted(condition_names.intersection(names)):
            raise JaxcalError(f"{clashes[0]!r} is both a parameter and a condition. Rename one.")
        try:
            self.rounded(dict.fromkeys([*names, *condition_names], 1.0))
        except ValueError as error:
            raise JaxcalError(f"A placeholder has a wrong format ({error}). Write it like {{mass:12.4e}}.") from None
        used = set(self._formats)
        by_placeholder = self.templates or used.intersection(names)
        if by_placeholder and "input" not in used and (unused := [name for name in names if name not in used]):
            raise JaxcalError(
                f"The program never gets {', '.join(unused)}. Write {{{unused[0]}}} in a template or in the command, "
                "or pass {input}."
            )

    def input_files(self, inputs: Mapping[str, Any], conditions: Mapping[str, Any]) -> dict[str, bytes]:
        values = {"seed": 0, **conditions, **inputs, "input": _INPUT, "output": self.output}
        files = {name: _fill(text, values) for name, text in self.templates.items()}
        if "input" in self._formats:
            files[_INPUT] = to_json({**conditions, **inputs})
        return {name: text.encode(errors="surrogateescape") for name, text in files.items()}

    def warm_up(self) -> None:
        import_module("jaxcal.data.readers")

    def run(self, job: Job) -> Series:
        from jaxcal.data.readers import read_output  # slow to import, and few studies need it

        with run_folder() as name:
            folder = Path(name)
            command = self._prepare(job, folder)
            with (folder / _STDOUT).open("wb") as stdout, (folder / _STDERR).open("wb") as stderr:
                process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
            try:
                code = process.wait()
            except BaseException:
                kill_tree(process.pid)
                raise
            if code < 0:
                raise RunFailed("crash", f"The program died: {signal.strsignal(-code)}.", read_logs(folder))
            if code:
                raise RunFailed("exit code", f"The program ended with exit code {code}.", read_logs(folder))
            if not (folder / self.output).is_file():
                raise RunFailed("no output", f"The program wrote no {self.output}.", read_logs(folder))
            try:
                return read_output(folder / self.output, self.time)
            except JaxcalError as error:
                raise RunFailed("bad output", str(error).replace(name + os.sep, ""), read_logs(folder)) from None

    def _prepare(self, job: Job, folder: Path) -> list[str]:
        """Fill the run's folder, and return its command."""
        values = {**job.request.conditions, **job.request.inputs, **self.rounded(job.request.inputs)}
        (folder / _INPUT).write_text(to_json(values))
        for path in self.files:
            (shutil.copytree if path.is_dir() else shutil.copy)(path, folder / path.name)
        (folder / self.output).unlink(missing_ok=True)  # the copy of an old output, which would pass for this run's
        for name in (self.output, *self.templates):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        values = {"seed": job.seed, **values, "input": folder / _INPUT, "output": folder / self.output}
        for name, text in self.templates.items():
            (folder / name).write_bytes(_fill(text, values).encode(errors="surrogateescape"))
        return [self.command[0], *(_fill(word, values) for word in self.command[1:])]


def _argument(index: int) -> str:
    return f"argument {index}" if index else "the program"


def _fill(text: str, values: Mapping[str, Any]) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] not in values:
            return match[0]
        return " ".join(format(item, match[2] or "") for item in np.ravel(values[match[1]]).tolist())

    return _PLACEHOLDER.sub(value, text)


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
