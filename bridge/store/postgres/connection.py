"""A connection to PostgreSQL that takes the store's queries as they are written."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from bridge.model import StoreError
from bridge.store.connection import LIKE_IN_ANY_CASE, USING_OPEN_TURNS_INDEX, Cursor, Values
from bridge.store.indexing import IDEOGRAPHS, words_in

_PARAMETER = re.compile(r"'[^']*'|::|(\?|:[a-z_]+)")
_ROWS_AT_ONCE = 200
SAMPLED_TURNS = 5000
_COMMON_SHARE = 0.1
# A word in the index may take 2 kB, and all of a turn's 1 MB.
_LONGEST_WORD = 200
_MOST_INDEXED_BYTES = 500_000
_RUN = re.compile(f"([{IDEOGRAPHS}]+)|([^{IDEOGRAPHS}]+)")
# A link that has gone silent is noticed within seconds. The address can say otherwise.
_DEFAULTS = {
    "connect_timeout": 2,
    "keepalives_idle": 1,
    "keepalives_interval": 1,
    "keepalives_count": 2,
    "tcp_user_timeout": 2500,
}
# A server that is busy with a long copy may leave data unread for a while.
_PATIENT = _DEFAULTS | {"connect_timeout": 10, "tcp_user_timeout": 120_000}


def connection_options(url: str, name: str, *, is_patient: bool = False) -> dict[str, Any]:
    """`name` is what the server lists the connection under."""
    try:
        given = conninfo_to_dict(url)
    except psycopg.Error:  # Its message may quote the password.
        raise StoreError("database: PostgreSQL cannot read this address; write a special character as %XX") from None
    defaults = _PATIENT if is_patient else _DEFAULTS
    return defaults | given | {"application_name": name, "client_encoding": "utf8", "autocommit": True}


def cause_of(error: psycopg.Error) -> str:
    """Only the first line, since the others may quote a row."""
    return str(error).strip().partition("\n")[0]


@contextmanager
def connected(url: str, *, is_patient: bool = False) -> Iterator["PostgresConnection"]:
    """For a command. Any failure of the database is a `StoreError`. `is_patient` is for copying a whole state."""
    try:
        with PostgresConnection(url, "dingbridge command", is_patient=is_patient).closing() as db:
            if is_patient:
                db.execute("SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0")
            yield db
    except psycopg.Error as error:
        raise StoreError(f"database: {cause_of(error)}") from None


class _Row(tuple[Any, ...]):
    """As SQLite's: a tuple that also takes a column's name."""

    __slots__ = ()
    places: ClassVar[dict[str, int]]

    def __getitem__(self, column: Any) -> Any:
        return tuple.__getitem__(self, self.places[column] if isinstance(column, str) else column)

    def keys(self) -> Iterable[str]:
        return self.places


@cache
def _row_type(names: tuple[bytes | None, ...]) -> type[_Row]:
    places = {(name or b"").decode(): names.index(name) for name in names}
    return type("Row", (_Row,), {"__slots__": (), "places": places})


def _rows_of(cursor: Any) -> Callable[[Sequence[Any]], _Row]:
    result = cursor.pgresult
    return _row_type(tuple(map(result.fname, range(result.nfields))) if result else ())


@cache
def _translated(sql: str) -> tuple[bytes, tuple[str, ...]]:
    """The query with numbered parameters, and the names of those that had one."""
    names: list[str] = []

    def numbered(found: re.Match[str]) -> str:
        if not (name := found[1]):
            return found[0]
        if name == "?" or name not in names:
            names.append(name)
        return f"${len(names) if name == '?' else names.index(name) + 1}"

    sql = sql.replace(USING_OPEN_TURNS_INDEX, "").replace(f" {LIKE_IN_ANY_CASE} ", " ILIKE ")
    return _PARAMETER.sub(numbered, sql).encode(), tuple(name[1:] for name in names)


def storable(value: Any) -> Any:
    """PostgreSQL's text cannot hold NUL. This also makes a member of a `StrEnum` plain text."""
    return value.replace("\0", "\ufffd") if isinstance(value, str) else value


def _bound(sql: str, values: Values) -> tuple[bytes, list[Any]]:
    query, names = _translated(sql)
    return query, list(map(storable, (values[name] for name in names) if isinstance(values, Mapping) else values))


class PostgresConnection:
    """Its methods raise `psycopg.Error`. `raw` is the driver's connection."""

    def __init__(self, url: str, name: str, *, is_patient: bool = False) -> None:
        options = connection_options(url, name, is_patient=is_patient)
        self.raw = psycopg.connect(
            cursor_factory=psycopg.RawCursor, row_factory=_rows_of, prepare_threshold=1, **options
        )
        self.raw.prepared_max = 256
        self.raw.execute("SET jit = off")  # Compiling a query takes longer than reading the first page of it.
        self._streams = itertools.count()

    @contextmanager
    def closing(self) -> Iterator["PostgresConnection"]:
        """Whatever has not been committed by the end is dropped."""
        try:
            yield self
        finally:
            self.raw.close()

    def execute(self, sql: str, values: Values = ()) -> Cursor:
        query, bound = _bound(sql, values)
        return self.raw.execute(query, bound or None)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        for row in rows:
            self.execute(sql, row)

    def begin_reading(self) -> None:
        self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def stream(self, sql: str, values: Values = ()) -> Iterator[Any]:
        """The server's cursor ends with the transaction."""
        name = f"stream_{next(self._streams)}"
        query, bound = _bound(sql, values)
        self.raw.execute(f"DECLARE {name} NO SCROLL CURSOR FOR ".encode() + query, bound or None, prepare=False)
        while True:
            rows = self.raw.execute(f"FETCH {_ROWS_AT_ONCE} FROM {name}".encode(), prepare=False).fetchall()
            yield from rows
            if len(rows) < _ROWS_AT_ONCE:
                return

    def last_id(self, table: str) -> int:
        query = "SELECT coalesce(pg_sequence_last_value(pg_get_serial_sequence(?, 'id')::regclass), 0)"
        return int(self.execute(query, (table,)).fetchone()[0])

    def index_turn(self, turn_id: int, text: str) -> None:
        self.execute("INSERT INTO turn_search VALUES (?, ?::tsvector)", (turn_id, indexed_words(text)))

    def unindex_turn(self, turn_id: int, text: str) -> None:
        self.execute("DELETE FROM turn_search WHERE turn_id = ?", (turn_id,))

    def turns_matching(self, words: Sequence[str]) -> Iterable[Any]:
        # With a plain join, the planner may read all turns for the sake of a few.
        turns = """t.* FROM turn_search,
            LATERAL (SELECT queued_at, conversation_id, id FROM turns WHERE id = turn_id LIMIT 1) t"""
        return self._matching(turns, words, 0, self.last_id("turns"))

    def turn_ids_matching(self, words: Sequence[str], first: int, last: int) -> Iterable[Any]:
        return self._matching("turn_id FROM turn_search", words, first, last)

    def _matching(self, selected: str, words: Sequence[str], first: int, last: int) -> Iterator[Any]:
        """Common words are best found by reading back from the latest turn, and rare ones through the index.

        The planner cannot tell which a prefix is, so the latest turns serve as a sample.
        """
        query, wanted = f"SELECT {selected} WHERE words @@ ?::tsquery AND turn_id BETWEEN ? AND ?", _query_for(words)
        sample = f"SELECT turn_id FROM turn_search WHERE turn_id <= ? ORDER BY 1 DESC OFFSET {SAMPLED_TURNS} LIMIT 1"
        (older,) = self.execute(sample, (last,)).fetchone() or (-1,)
        found = 0
        for row in self.stream(f"{query} ORDER BY turn_id DESC", (wanted, max(first, older + 1), last)):
            found += 1
            yield row
        if older >= first:
            order = "turn_id" if found > SAMPLED_TURNS * _COMMON_SHARE else "turn_id + 0"  # No index has this order.
            yield from self.stream(f"{query} ORDER BY {order} DESC", (wanted, first, older))


def _runs(words: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each is either ideographs or other letters. We cut words ourselves, so the server's locale does not matter."""
    for word in words:
        for ideographs, letters in _RUN.findall(word):
            yield ideographs, letters.casefold()[:_LONGEST_WORD]


def _pairs(ideographs: str) -> list[str]:
    return [first + second for first, second in itertools.pairwise(ideographs)]


def indexed_words(text: str) -> str:
    """Chinese is indexed by each character and each pair of neighbours."""
    found: dict[str, None] = {}
    for ideographs, letters in _runs(words_in(text)):
        found.update(dict.fromkeys([*ideographs, *_pairs(ideographs)] if ideographs else [letters]))
    return " ".join(found).encode()[:_MOST_INDEXED_BYTES].decode(errors="ignore")


def _query_for(words: Sequence[str]) -> str:
    terms = []
    for ideographs, letters in _runs(words):
        terms += (_pairs(ideographs) or [ideographs]) if ideographs else [f"{letters}:*"]
    return " & ".join(terms)
