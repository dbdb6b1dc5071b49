"""What a query may ask of either database. Parameters are written `?` or `:name`, and flags are true booleans."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from bridge.model import StoreError

T = TypeVar("T")
Values = Sequence[Any] | Mapping[str, Any]

# SQLite's words for these, which PostgreSQL's connection rewrites.
LIKE_IN_ANY_CASE = "LIKE"
# Without this hint, finding the few open turns may read every ended one.
USING_OPEN_TURNS_INDEX = "INDEXED BY turns_open"


def json_text(column: str, path: str) -> str:
    """SQLite has this function, and our schema adds it to PostgreSQL."""
    return f"json_extract({column}, '$.{path}')"


class Row(Protocol):
    def __getitem__(self, column: int | str, /) -> Any: ...


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def fetchone(self) -> Any: ...
    def fetchall(self) -> list[Any]: ...


class Connection(Protocol):
    def execute(self, sql: str, values: Values = ..., /) -> Cursor: ...

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> object: ...

    def stream(self, sql: str, values: Values = ..., /) -> Iterable[Any]:
        """For a query of which only the first rows may be read."""

    def last_id(self, table: str) -> int:
        """The highest id that the table has ever given out."""

    def index_turn(self, turn_id: int, text: str) -> None: ...

    def unindex_turn(self, turn_id: int, text: str) -> None: ...

    def turns_matching(self, words: Sequence[str]) -> Iterable[Any]:
        """The time, conversation and id of each turn that holds every word as a prefix, the latest first."""

    def turn_ids_matching(self, words: Sequence[str], first: int, last: int) -> Iterable[Any]: ...


Work = Callable[[Connection], T]


class Unwritable(StoreError):
    """No write can succeed just now, as on a full disk."""


class Damaged(StoreError):
    pass


class Engine(Protocol):
    """One database. Its methods block, and run on the threads of `Database`."""

    def commit(self, work: Work[T]) -> tuple[T, bool]:
        """Runs `work` atomically, perhaps more than once. Gives its result, and whether anything was written."""

    def read(self, work: Work[T], *, is_one_query: bool = False) -> T:
        """Runs `work` on one consistent snapshot. One query has that without a transaction, and is quicker so."""

    @property
    def has_lost_lease(self) -> bool: ...

    def close(self) -> None: ...


def refuse_newer_format(found: int, known: int) -> None:
    if found > known:
        raise StoreError(
            f"the state is in format {found}, from a newer dingbridge; this one reads up to {known}. "
            "Upgrade dingbridge. Nothing was changed"
        )
