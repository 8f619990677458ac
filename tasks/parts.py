"""Stores tables as Parquet parts named by their content, and remembers what need not be read again."""

import hashlib
import json
import threading
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from loanwood.data.analytics import identifier, parquet
from loanwood.data.extract import digest_of, part_path
from loanwood.files import written_whole

ROWS_PER_GROUP = 65_536


class Parts:
    def __init__(self, folder: Path, drafts: Path, db: duckdb.DuckDBPyConnection) -> None:
        self.folder, self.drafts, self.db = folder, drafts, db
        self._index = folder / "fetched.json"
        self._writing = threading.Lock()
        try:
            self._known: dict[str, list[str]] = json.loads(self._index.read_text(encoding="utf-8"))
        except (FileNotFoundError, ValueError):
            self._known = {}  # It only saves time: without it, everything is read again.

    def recall(self, fingerprint: str | None) -> str | None:
        """The part that was stored when the source last had this fingerprint, if it is still intact."""
        if fingerprint not in self._known:
            return None
        part, checksum = self._known[fingerprint]
        path = part_path(self.folder, part)
        return part if path.exists() and checksum_of(path) == checksum else None

    def remember(self, fingerprint: str | None, part: str) -> None:
        if fingerprint is None:
            return
        checksum = checksum_of(part_path(self.folder, part))
        with self._writing, written_whole(self._index) as draft:
            self._known[fingerprint] = [part, checksum]
            draft.write_text(json.dumps(self._known), encoding="utf-8")

    def store(
        self, batches: Iterable[pa.Table], ordered: bool = False, verify: Callable[[Path], None] | None = None
    ) -> str:
        """Write at least one batch as a part, and give its digest. `verify` may refuse the draft by raising."""
        draft = self.drafts / f"{threading.get_ident()}.parquet"
        write_parquet(batches, draft)
        if verify:
            verify(draft)
        part = self._digest(draft, ordered)
        path = part_path(self.folder, part)
        with self._writing:
            if not self._holds(path, draft, part, ordered):
                path.parent.mkdir(exist_ok=True)
                draft.replace(path)
        return part

    def _holds(self, path: Path, draft: Path, part: str, ordered: bool) -> bool:
        try:
            return path.exists() and (checksum_of(path) == checksum_of(draft) or self._digest(path, ordered) == part)
        except (OSError, pa.ArrowInvalid, duckdb.Error):
            return False

    def _digest(self, path: Path, ordered: bool) -> str:
        """A hash of the columns and of the sum of the rows' hashes, which no order of the rows changes."""
        schema = pq.read_schema(path)
        # By position: DuckDB would take names that differ only in letter case for the same column.
        names = [identifier(f"c{position}") for position in range(len(schema))]
        cells = ["file_row_number"] * ordered + [f"coalesce({name}::VARCHAR, '')" for name in names]
        with self.db.cursor() as db:
            totals = db.execute(
                f"""SELECT count(*), sum(('0x' || left(sha1(concat_ws(chr(31), {", ".join(cells)})), 16))::UBIGINT)
                FROM {parquet([path], "file_row_number = true")} AS part({", ".join(names)})"""
            ).fetchone()
        return digest_of(
            [(column.name, column.type) for column in schema], sorted((schema.metadata or {}).items()), totals
        )


def write_parquet(batches: Iterable[pa.Table], path: Path) -> None:
    remaining = iter(batches)
    first = next(remaining)
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with pq.ParquetWriter(path, first.schema, **options) as writer:
        for batch in chain([first], remaining):
            writer.write_table(batch, ROWS_PER_GROUP)


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
