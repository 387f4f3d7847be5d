"""The file of a gallery: one SQLite database, in which every change is one transaction."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from pyg_skeleton.datasets import Embeddings
from pyg_skeleton.errors import InputError, add_error_context
from pyg_skeleton.files import normalize_name
from pyg_skeleton.reid.metrics import normalize_label

FORMAT_VERSION = 1

_LOCK_TIMEOUT_SECONDS = 60
_DTYPE = np.dtype("<f4")
_PRAGMAS = (
    "page_size = 16384",  # A default page holds only one embedding of 512 channels.
    "synchronous = EXTRA",
    "secure_delete = ON",
    "trusted_schema = OFF",
)
_SCHEMA = (
    "CREATE TABLE model (digest TEXT, channels INTEGER NOT NULL) STRICT",
    "CREATE TABLE persons (id INTEGER PRIMARY KEY, name TEXT NOT NULL, key TEXT NOT NULL UNIQUE) STRICT",
    "CREATE TABLE images (person_id INTEGER NOT NULL, digest BLOB NOT NULL, name BLOB NOT NULL, "
    "embedding BLOB NOT NULL, UNIQUE (person_id, digest)) STRICT",
)


class GalleryStore:
    """The tables of a gallery during one transaction of :func:`open_store`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    def check_model(self, digest: str | None, channels: int | None = None) -> None:
        """Raise unless the gallery is new, or its embeddings come from the same model."""
        for stored_digest, stored_channels in self._execute("SELECT * FROM model").fetchall():
            if stored_digest is None and digest is not None:
                raise InputError("it contains precomputed embeddings; omit run (--run)")
            if stored_digest != digest:
                raise InputError("pass the run (--run) with the weights that embedded this gallery")
            if channels not in (None, stored_channels):
                raise InputError(f"its embeddings have {stored_channels} channels, got {channels}")

    def insert(self, embeddings: Embeddings, digest: str | None) -> int:
        """Insert rows with ``person`` and ``name``, and return how many were not duplicates."""
        assert embeddings.person is not None and embeddings.name is not None
        model = digest, embeddings.x.size(1)
        self.check_model(*model)
        self._execute("INSERT INTO model SELECT ?, ? WHERE NOT EXISTS (SELECT * FROM model)", model)
        persons = embeddings.person.tolist()
        person_ids = {person: self._insert_person(person) for person in dict.fromkeys(persons)}
        x = embeddings.x.numpy().astype(_DTYPE, copy=False)
        added_count = 0
        for person, name, embedding in zip(persons, embeddings.name, x, strict=True):
            content = embedding.tobytes()
            row = person_ids[person], hashlib.sha256(content).digest(), os.fsencode(name), content
            cursor = self._execute("INSERT OR IGNORE INTO images VALUES (?, ?, ?, ?)", row)
            added_count += cursor.rowcount
        return added_count

    def delete(self, person: str) -> int:
        """Delete ``person``, and return the number of their images."""
        person_id = self._get_person_id(person)
        self._execute("DELETE FROM persons WHERE id = ?", [person_id])
        return self._execute("DELETE FROM images WHERE person_id = ?", [person_id]).rowcount

    def rename(self, person: str, new_name: str) -> None:
        person_id = self._get_person_id(person)
        existing = self._find_person(new_name)
        if existing and existing[0] != person_id:
            raise InputError(f"{existing[1]!r} is already enrolled; choose another new_name")
        values = new_name, _get_key(new_name), person_id
        self._execute("UPDATE persons SET name = ?, key = ? WHERE id = ?", values)

    def count_images(self) -> dict[str, int]:
        statement = (
            "SELECT persons.name, count(*) FROM persons JOIN images ON id = person_id "
            "GROUP BY id ORDER BY persons.name"
        )
        return dict(self._execute(statement))

    def read_embeddings(self) -> Embeddings:
        statement = (
            "SELECT persons.name, images.name, embedding "
            "FROM images CROSS JOIN persons ON id = person_id ORDER BY images.rowid"
        )
        persons = []
        names = []
        content = bytearray()
        for person, name, embedding in self._execute(statement):
            persons.append(person)
            names.append(os.fsdecode(name))
            content += embedding
        if not persons:
            raise InputError("nobody is enrolled")
        with add_error_context("damaged embeddings", ValueError):
            x = np.frombuffer(content, _DTYPE).reshape(len(persons), -1)
        return Embeddings.of(x, person=persons, name=names)

    def _find_person(self, person: str) -> tuple[int, str] | None:
        statement = "SELECT id, name FROM persons WHERE key = ?"
        return self._execute(statement, [_get_key(person)]).fetchone()

    def _get_person_id(self, person: str) -> int:
        existing = self._find_person(person)
        if existing is None:
            raise InputError(f"{person!r} is not enrolled")
        if existing[1] != person:
            raise InputError(f"{person!r} resembles the enrolled {existing[1]!r}; use that name")
        return existing[0]

    def _insert_person(self, person: str) -> int:
        values = person, _get_key(person)
        self._execute("INSERT OR IGNORE INTO persons (name, key) VALUES (?, ?)", values)
        return self._get_person_id(person)


@contextmanager
def open_store(
    path: Path, write: bool = False, create: bool = False, vacuum: bool = False
) -> Iterator[GalleryStore]:
    """Run a transaction, which is committed if the block succeeds.

    Args:
        path: The file. A missing or empty one is an empty gallery.
        write: Whether to wait for other writers, and commit.
        create: Whether to create a missing file.
        vacuum: Whether to rebuild the file afterwards. Unused space in a page can hold a copy of
            a deleted row, even with ``secure_delete``.
    """
    if create:
        path.parent.mkdir(parents=True, exist_ok=True)
    is_stored = create or (path.exists() and path.stat().st_size > 0) or path.is_dir()
    location = path.absolute() if is_stored else ":memory:"
    with (
        add_error_context(path, sqlite3.DatabaseError),
        closing(
            sqlite3.connect(location, timeout=_LOCK_TIMEOUT_SECONDS, autocommit=True)
        ) as connection,
    ):
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        _prepare_schema(connection)
        yield GalleryStore(connection)
        connection.execute("COMMIT" if write else "ROLLBACK")
        if vacuum:
            connection.execute("VACUUM")


def _prepare_schema(connection: sqlite3.Connection) -> None:
    """Create the tables of an empty file. Otherwise, allow no other table, view or trigger."""
    [version] = connection.execute("PRAGMA user_version").fetchone()
    schema = {sql for [sql] in connection.execute("SELECT sql FROM sqlite_schema") if sql}
    if not schema and not version:
        for statement in (*_SCHEMA, f"PRAGMA user_version = {FORMAT_VERSION}"):
            connection.execute(statement)
    elif version > FORMAT_VERSION:
        raise InputError(
            f"it has format {version}, and this release reads {FORMAT_VERSION}; upgrade pyg_skeleton"
        )
    elif schema != set(_SCHEMA):
        raise InputError("not a gallery")


def _get_key(person: str) -> str:
    """Names that differ only in letter case or leading zeros cannot both be enrolled."""
    return normalize_name(normalize_label(person))
