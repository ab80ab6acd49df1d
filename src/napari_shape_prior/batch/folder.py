"""The owner of a results folder. Every write to one is decided and made here.

A file is replaced or removed only if a ledger shows that we wrote it and it has not changed
since. Otherwise the new version goes beside it, with ``.new`` in its name. A ledger names each
version before it takes its place, so a process may be killed at any moment.

Each image has a lock, and so has the folder for the files that all images share. Whoever needs
both takes the folder's first.
"""

import json
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from ..files.folders import in_natural_order, suffix_of
from .digests import digest, digest_of_text
from .records import FileState, Ledger, Record, is_labels

if TYPE_CHECKING:
    from ..files.models import Model

FORMAT = 2
"""Of a record. Those without a format are the first, which ``legacy`` converts."""
SHARED = ""
"""In place of a record's name: the files that belong to no single image."""
_LOCK_TIMEOUT_S = 600
"""Locks are held while files are written, never while an image is segmented."""


@dataclass(frozen=True)
class Draft:
    """A finished file that waits in a staging folder, and what the ledger is to say of it."""

    path: Path
    state: FileState


class ResultsFolder:
    """Reading needs no lock. Methods that write need the lock of the name that they write for."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self._records = self.path / "records"

    @contextmanager
    def locked(self, name: str = SHARED) -> Iterator[None]:
        """Keep other processes and threads from writing for an image, or the shared files."""
        staging = self._staging(name)
        staging.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(staging.with_suffix(".lock"), timeout=_LOCK_TIMEOUT_S)
        try:
            lock.acquire()
        except Timeout:
            raise ValueError(
                f"Another run or panel keeps writing to {self.path}. Let it end, and try again."
            ) from None
        try:
            shutil.rmtree(staging, ignore_errors=True)  # what a killed process left
            yield
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            lock.release()

    def _staging(self, name: str) -> Path:
        return self._records / ".staging" / digest_of_text(name)[:16]

    def path_of(self, name: str, pattern: str) -> Path:
        return self.path / pattern.replace("*", name)

    def record_path(self, name: str) -> Path:
        return self._records / f"{name}.json"

    def names(self) -> list[str]:
        """Those of all records, damaged ones too, in natural order."""
        names = sorted(path.stem for path in self._records.glob("*.json"))
        return sorted((name for name in names if not name.startswith("._")), key=in_natural_order)

    def records(self) -> Iterator[Record]:
        """One at a time, since all together may not fit in memory."""
        return filter(None, map(self.record, self.names()))

    def record(self, name: str) -> Record | None:
        """The record of that name, or None if it is missing, damaged or of another format."""
        stored = read_json(self.record_path(name))
        if stored.pop("format", None) != FORMAT:
            return None
        if stored.pop("checksum", None) != _checksum(stored):
            return None
        record = Record(name, **stored)
        return replace(record, image=str(self._located(record)), files=_ledger_in(stored["files"]))

    def _located(self, record: Record) -> Path:
        """Where an image is now: it has moved with the results, or stayed where it was."""
        stayed = Path(record.image)
        moved = Path(os.path.normpath(self.path / record.relative))
        same_folder_name = moved.parent.is_dir() and moved.parent.name == stayed.parent.name
        return moved if record.relative and (moved.exists() or same_folder_name) else stayed

    def relative(self, path: Path) -> str:
        """A path as seen from this folder. One on another drive stays absolute."""
        if path.anchor != self.path.anchor:
            return str(path)
        return Path(os.path.relpath(path, self.path)).as_posix()

    def store(self, record: Record) -> Record:
        stored = vars(record) | {"files": _stored(record.files)}
        del stored["name"]
        if Path(record.image).exists():
            stored["relative"] = self.relative(Path(record.image))
        document = {"format": FORMAT, "checksum": _checksum(stored)} | stored
        self._write_json(record.name, self.record_path(record.name), document)
        return record

    def shared_ledger(self) -> Ledger:
        stored = read_json(self._records / "shared.ledger")
        files = stored.get("files", {})
        return _ledger_in(files) if stored.get("checksum") == _checksum(files) else {}

    def store_shared_ledger(self, ledger: Ledger) -> None:
        files = _stored(ledger)
        document = {"checksum": _checksum(files), "files": files}
        self._write_json(SHARED, self._records / "shared.ledger", document)

    def _write_json(self, name: str, path: Path, document: dict[str, Any]) -> None:
        temporary = self._staging(name).with_suffix(".record")
        temporary.write_text(json.dumps(document), "ascii")
        temporary.replace(path)

    def settled(self, name: str, ledger: Ledger) -> Ledger:
        """A ledger without the files that are gone, and with no write left undecided."""
        found = {}
        for pattern, state in ledger.items():
            path = self.path_of(name, pattern)
            if not path.exists():
                continue
            if state.incoming and digest(path) == state.incoming.digest:
                found[pattern] = state.incoming
            else:
                found[pattern] = replace(state, incoming=None)
        return found

    def changed(self, name: str, ledger: Ledger) -> list[str]:
        """The files that someone else changed since we last saw them, the latest last."""
        patterns = [
            pattern
            for pattern, state in self.settled(name, ledger).items()
            if digest(self.path_of(name, pattern)) != state.digest
        ]
        return sorted(patterns, key=lambda pattern: self.path_of(name, pattern).stat().st_mtime_ns)

    def draft(
        self,
        name: str,
        kind: str,
        write: Callable[[Path], object],
        contents: dict[str, str] | None = None,
        revision: str = "",
    ) -> Draft:
        """Let ``write`` make a file in the staging folder. The rest is as in ``FileState``."""
        path = self._staging(name) / kind.replace("*", "draft")
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path)
        return Draft(path, FileState(kind, digest(path), contents or {}, revision))

    def publish(
        self, record: Record, drafts: Sequence[Draft], obsolete: Collection[str] = ()
    ) -> tuple[Record, list[str]]:
        """Store a record with new files, and remove our files of the ``obsolete`` kinds.

        Also returns a message for each file that had to go beside another.
        """
        for draft in drafts:
            pattern = draft.state.kind
            present = digest(self.path_of(record.name, pattern))
            foreign = pattern not in record.files and present not in ("", draft.state.digest)
            if is_labels(pattern) and foreign:
                raise ValueError(
                    f"{self.path_of(record.name, pattern)} exists, and no earlier run wrote it, "
                    "or that run's record is lost. Move the file, or choose another folder."
                )
        # Maps are not kept in a record, so a fresh result counts only once all files are there.
        unfinished = record if record.corrected else replace(record, status="waiting")
        files, notes = self._publish(
            record.name,
            record.files,
            drafts,
            obsolete,
            lambda ledger: self.store(replace(unfinished, files=ledger)),
        )
        return self.store(replace(record, files=files)), notes

    def publish_shared(self, drafts: Sequence[Draft], obsolete: Collection[str] = ()) -> list[str]:
        """As ``publish``, for files that belong to no single image."""
        ledger, notes = self._publish(
            SHARED, self.shared_ledger(), drafts, obsolete, self.store_shared_ledger
        )
        self.store_shared_ledger(ledger)
        return notes

    def latest(self, kind: str) -> Path:
        """Where the last version of a shared file was written."""
        patterns = [pattern for pattern, s in self.shared_ledger().items() if s.kind == kind]
        return self.path / (patterns[-1] if patterns else kind)

    def _publish(
        self,
        name: str,
        ledger: Ledger,
        drafts: Sequence[Draft],
        obsolete: Collection[str],
        store: Callable[[Ledger], object],
    ) -> tuple[Ledger, list[str]]:
        ledger, notes = self.settled(name, ledger), []
        waiting = [draft for draft in drafts if not _user_has_same(ledger, draft.state)]
        written: set[str] = set()
        refused: set[str] = set()
        while waiting:
            targets = {self._free_place(name, ledger, d.state, refused): d for d in waiting}
            announced = {
                pattern: replace(ledger.get(pattern, FileState(d.state.kind)), incoming=d.state)
                for pattern, d in targets.items()
            }
            store(ledger | announced)
            for pattern, draft in targets.items():
                if not self._move_in(name, ledger, pattern, draft):
                    refused.add(pattern)
                    continue
                ledger.pop(pattern, None)  # the latest version comes last
                ledger[pattern] = draft.state
                written.add(pattern)
                waiting.remove(draft)
                if pattern != draft.state.kind:
                    usual, beside = (self.path_of(name, p) for p in (draft.state.kind, pattern))
                    notes.append(
                        f"{usual.name} is your own file, or is open in another program, so it "
                        f"was left as it is. The present version is {beside}."
                    )
        kinds = {*obsolete, *(draft.state.kind for draft in drafts)}
        for pattern, state in list(ledger.items()):
            outdated = state.kind in kinds and pattern not in written | refused
            if outdated and self._is_ours(name, ledger, pattern):
                store(ledger)
                with suppress(PermissionError):
                    self.path_of(name, pattern).unlink()
                    del ledger[pattern]
        return ledger, notes

    def _is_ours(self, name: str, ledger: Ledger, pattern: str) -> bool:
        state, path = ledger.get(pattern), self.path_of(name, pattern)
        return bool(state and not state.edited and digest(path) == state.digest)

    def _may_write(self, name: str, ledger: Ledger, pattern: str, new: FileState) -> bool:
        """The one rule: a place is free, holds our own file, or holds those very bytes."""
        path = self.path_of(name, pattern)
        if not os.path.lexists(path) or self._is_ours(name, ledger, pattern):
            return True
        return pattern not in ledger and digest(path) == new.digest

    def _free_place(self, name: str, ledger: Ledger, new: FileState, refused: set[str]) -> str:
        suffix = suffix_of(Path(new.kind))
        pattern = new.kind
        for number in count(1):
            with suppress(PermissionError):  # Windows may not even let us read an open file
                if pattern not in refused and self._may_write(name, ledger, pattern, new):
                    break
            pattern = f"{new.kind.removesuffix(suffix)}.new{number if number > 1 else ''}{suffix}"
        return pattern

    def _move_in(self, name: str, ledger: Ledger, pattern: str, draft: Draft) -> bool:
        """False if the file has just been edited, or another program holds it open."""
        path = self.path_of(name, pattern)
        path.parent.mkdir(exist_ok=True)
        if not self._may_write(name, ledger, pattern, draft.state):
            return False
        try:
            draft.path.replace(path)
        except PermissionError:
            if not path.exists():
                raise
            return False
        return True

    def back_up(self, name: str, filename: str, write: Callable[[Path], object]) -> Path:
        """Let ``write`` make a file in ``backups``, where nothing is replaced or removed."""
        draft = self.draft(name, f"backup/*{suffix_of(Path(filename))}", write)
        places = (self.path / "backups" / str(number) / filename for number in count(1))
        path = next(place for place in places if digest(place) in ("", draft.state.digest))
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.path.replace(path)
        return path

    def back_up_file(self, name: str, path: Path) -> Path:
        return self.back_up(name, path.name, lambda copy: shutil.copyfile(path, copy))

    def taken_over(self, record: Record, pattern: str) -> Record:
        """Make a file that the user edited ours again, to edit it in the panel. A copy is kept."""
        state = record.files.get(pattern)
        if state is None or not state.edited:
            return record
        self.back_up_file(record.name, self.path_of(record.name, pattern))
        return replace(record, files=record.files | {pattern: replace(state, edited=False)})

    def keep_model(self, model: Model) -> Path:
        """Save a model under its digest, so that no other run's model can take its place."""
        draft = self.draft(SHARED, "model.shapeprior", model.save)
        kind = f"records/model-{draft.state.digest[:12]}.shapeprior"
        self.publish_shared([replace(draft, state=replace(draft.state, kind=kind))])
        return self.latest(kind)

    def rename(self, record: Record, name: str) -> Record | None:
        """Give a record and its files another name, unless a file is in the way."""
        if any(os.path.lexists(self.path_of(name, pattern)) for pattern in record.files):
            return None
        record = self.store(replace(record, renamed_from=record.name))
        self.record_path(record.name).replace(self.record_path(name))
        return self.finish_renaming(replace(record, name=name))

    def finish_renaming(self, record: Record) -> Record:
        for pattern in record.files:
            old, new = (self.path_of(name, pattern) for name in (record.renamed_from, record.name))
            if old.exists() and not os.path.lexists(new):
                old.replace(new)
        return self.store(replace(record, renamed_from=""))


def _user_has_same(ledger: Ledger, new: FileState) -> bool:
    """Whether the user's own version of a file shows the very objects that ours would."""
    return bool(new.revision) and any(
        state.edited and (state.kind, state.revision) == (new.kind, new.revision)
        for state in ledger.values()
    )


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file, or an empty one if the file is missing or damaged."""
    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    return document if isinstance(document, dict) else {}


def _checksum(stored: Any) -> str:
    return digest_of_text(json.dumps(stored))


def _stored(ledger: Ledger) -> dict[str, Any]:
    return {pattern: state.stored() for pattern, state in ledger.items()}


def _ledger_in(stored: dict[str, Any]) -> Ledger:
    return {pattern: FileState.of(state) for pattern, state in stored.items()}
