"""Noticing that a simulator's files change while a study runs."""

from jaxcal.runs.simulators.base import Adapter
from jaxcal.runs.store.identity import changed_parts, file_stamp


class FileWatch:
    """Watches the files that the user named, unless the simulator has a version.

    Attributes:
        written: The parts of the simulator's identity that its own runs write, such as a log.
    """

    def __init__(self, simulator: Adapter | None) -> None:
        self.written: set[str] = set()
        self._simulator = None if simulator is None or simulator.version else simulator
        self._stamps = self.stamps()
        self._parts = self._simulator.identity if self._simulator and self._stamps else {}

    def stamps(self) -> dict[str, list[object]]:
        """For each part, what changes whenever one of its files is written."""
        files = self._simulator.named_files() if self._simulator else {}
        return {part: [file_stamp(path) for path in paths] for part, paths in files.items()}

    def changed(self) -> list[str]:
        """The parts whose content has changed since the study began. A file that appears later counts as an output."""
        stamps = self.stamps()
        moved = {part for part in stamps if stamps[part] != self._stamps[part]} - self.written
        self.written |= {part for part in moved if not any(self._stamps[part])}
        if not (self._simulator and moved - self.written):
            return []
        changed = changed_parts(self._parts, self._simulator.identity, self.written)
        self._stamps |= {part: stamps[part] for part in moved.difference(changed)}
        return changed
