"""The one writer of an annotation record, with undo and redo that outlast the process."""

import os
from pathlib import Path

import filelock

from siamjax.errors import InputError
from siamjax.io.annotations import FILE, Annotations, Edit, Header, Key, entries
from siamjax.io.write import replacing, require_unused


class Journal:
    """Opens or starts the record in a folder, and keeps other writers out until `close`.

    Attributes:
        state: The annotations after all edits.
        revision: The number of edits, undos and redos so far.
        touched: For each frame, the revision that last changed it.
        past: The edits that would take back the steps done, the latest last.
        future: Those that would do the undone steps again.
    """

    def __init__(self, folder: Path, header: Header) -> None:
        self.path = folder / FILE
        if not self.path.exists():
            require_unused(folder, f"one of `annotate`, as it has no {FILE}")
        self.state, self.revision = Annotations(folder, header), 0
        self.touched: dict[Key, int] = {}
        self.past: list[Edit] = []
        self.future: list[Edit] = []
        folder.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(folder / ".lock", blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another `annotate` is working in {folder}. Use its page, or stop it first."
            ) from None
        try:
            self._open(header)
        except BaseException:
            self.close()
            raise

    def _open(self, header: Header) -> None:
        if not self.path.exists():
            with replacing(self.path) as draft:
                draft.touch()
                _write_at(draft, 0, header.line())
        for entry in entries(self.path):
            if isinstance(entry, Header):
                self.state.header = entry
            else:
                self._apply(entry)
        self._end = self.path.read_bytes().rfind(b"\n") + 1

    def close(self) -> None:
        self._lock.release()

    def _append(self, line: bytes) -> None:
        with self.path.open("rb") as file:
            file.seek(self._end - 1)
            if file.read().rfind(b"\n"):  # Only a line that was cut off may follow the last one.
                raise InputError(
                    f"Another program has changed {self.path}. Stop `annotate`, and start it again."
                )
        _write_at(self.path, self._end, line)
        self._end += len(line)

    def _apply(self, edit: Edit) -> None:
        back = Edit(edit.what, self.state.apply(edit.changes))
        if edit.kind == "undo":
            del self.past[-1:]
            self.future.append(back)
        else:
            del self.future[-1 if edit.kind == "redo" else 0 :]
            self.past.append(back)
        self.revision += 1
        self.touched |= {(c.image, c.frame): self.revision for c in edit.changes}

    def commit(self, edit: Edit) -> Edit:
        """Put an edit on disk, and only then into `state`."""
        self._append(edit.line())
        self._apply(edit)
        return edit

    def next_step(self, kind: str) -> Edit:
        """The edit to commit for `undo` or `redo`."""
        if not (steps := self.past if kind == "undo" else self.future):
            raise InputError(f"There is nothing to {kind}.")
        return steps[-1]._replace(kind=kind)

    def set_header(self, header: Header) -> None:
        if header != self.state.header:
            self._append(header.line())
            self.state.header = header


def _write_at(path: Path, end: int, line: bytes) -> None:
    """Write a line durably, over whatever a crash left after `end`. A failure leaves nothing."""
    with path.open("r+b", buffering=0) as file:
        try:
            file.truncate(end)
            file.seek(end)
            while line:
                line = line[file.write(line) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(end)
            raise
