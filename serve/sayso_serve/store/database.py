"""Opens the database and brings its tables up to date. All that differs between SQLite and PostgreSQL."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Table, create_engine, event, exc, make_url
from sqlalchemy.dialects import postgresql, sqlite

from sayso.errors import Refused, Unavailable
from sayso_serve.store.disk_reserve import DiskReserve

#: PostgreSQL's advisory lock for migrations, as several nodes can start at once.
_MIGRATION_LOCK_ID = 0x5A150
#: With keepalives, a call to a host that has vanished ends.
_POSTGRESQL_OPTIONS = {
    "connect_timeout": 10,
    "client_encoding": "utf8",
    "keepalives_idle": 10,
    "tcp_user_timeout": 30_000,
}
_DISK_FULL = "the store's disk is full; delete jobs, or free space on it"
_FULL_SECONDS = 15


class StoreDown(Unavailable):
    """The database does not answer just now."""

    code = "store_unavailable"


class StoreFull(StoreDown):
    """The database cannot write, as its disk is full."""

    code = "store_full"


class Database:
    def __init__(self, url: str) -> None:
        remote = {"pool_pre_ping": True, "connect_args": _POSTGRESQL_OPTIONS}
        # Parameters hold prompts, which do not belong in an error or a log.
        self.engine = create_engine(url, hide_parameters=True, **({} if is_sqlite(url) else remote))
        self.reserve = DiskReserve(Path(self.engine.url.database or "")) if is_sqlite(url) else None
        # SQLite has one writer, and those that wait for it poll. Within a process a lock is quicker.
        self._writer: AbstractContextManager[Any] = threading.Lock() if self.reserve else nullcontext()
        self._full_until = 0.0
        if self.reserve:
            event.listen(self.engine, "connect", _configure_sqlite)

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as db:
                yield db
        except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
            if self._is_caused_by_full_disk(getattr(error, "orig", None)):
                self._full_until = time.monotonic() + _FULL_SECONDS
                raise StoreFull(_DISK_FULL) from error
            raise StoreDown("the store is not available") from error

    @contextmanager
    def begin_transaction(self) -> Iterator[Connection]:
        """One transaction, which is on disk when this ends."""
        with self._writer, self.connect() as db, db.begin():
            yield db

    def check_space(self) -> None:
        """A small write can still succeed on a full disk, so a failed one counts for a while."""
        if time.monotonic() < self._full_until or (self.reserve and self.reserve.is_disk_full()):
            raise StoreFull(_DISK_FULL)

    def run_deletion(self, delete: Callable[[Connection], None]) -> None:
        """A transaction that leaves nothing of its rows in an SQLite file, and works on a full disk."""
        try:
            with self.begin_transaction() as db:
                delete(db)
        except StoreFull:
            if not self.reserve:
                raise
            self.reserve.release()
            self.checkpoint()
            with self.begin_transaction() as db:
                # Overwriting the freed pages would take their size in the log. Vacuuming drops them instead.
                db.exec_driver_sql("PRAGMA secure_delete = FAST")
                db.detach()  # so that no other transaction gets this setting
                delete(db)
        self._full_until = 0
        if self.reserve:
            self.checkpoint()
            self.reserve.allocate()

    def checkpoint(self) -> None:
        """Move SQLite's log, which keeps earlier versions of rows, into its file, and empty it."""
        with suppress(StoreFull), self._writer, self.connect() as db:
            db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def _is_caused_by_full_disk(self, error: object) -> bool:
        if self.reserve:
            return getattr(error, "sqlite_errorname", None) == "SQLITE_FULL" or self.reserve.is_disk_full()
        return getattr(error, "sqlstate", None) == "53100"


def close_store(url: str) -> None:
    """After the last process has left an SQLite store, make it one whole file."""
    if is_sqlite(url):
        database = Database(url)
        database.checkpoint()
        database.engine.dispose()


def is_sqlite(url: str) -> bool:
    return url.startswith("sqlite")


def upsert(db: Connection, table: Table, rows: list[dict[str, Any]], add: bool = False) -> None:
    """Insert rows. Where one exists, replace its other columns, or with `add` add to them."""
    if rows:
        db.execute(_build_upsert(db.dialect.name, table, add), rows)


@cache  # building it takes longer than running it
def _build_upsert(dialect: str, table: Table, add: bool) -> Any:
    insert: Any = (sqlite if dialect == "sqlite" else postgresql).insert(table)
    changes = {
        column.name: column + insert.excluded[column.name] if add else insert.excluded[column.name]
        for column in table.columns
        if not column.primary_key
    }
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)


def _configure_sqlite(connection: Any, _: Any) -> None:
    if not connection.execute("PRAGMA page_count").fetchone()[0]:  # only a new file can be given this
        connection.execute("PRAGMA auto_vacuum = FULL")  # a deletion then shrinks the file
    for pragma in (
        "busy_timeout = 60000",
        "journal_mode = WAL",
        "synchronous = FULL",
        "foreign_keys = ON",
        "secure_delete = ON",
    ):
        connection.execute(f"PRAGMA {pragma}")


def prepare_store(url: str) -> str:
    """Create or migrate the store. The URL that is returned names it from any working directory."""
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    try:
        url = _resolve_url(url).render_as_string(hide_password=False)
        database = Database(url)
        if database.reserve and database.reserve.is_disk_full():
            database.reserve.release()  # or the service that can delete jobs would not start
        engine = database.engine
        with engine.begin() as db:
            # SQLite's driver opens no transaction for DDL.
            db.exec_driver_sql(
                "BEGIN IMMEDIATE" if is_sqlite(url) else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK_ID})"
            )
            config = Config(attributes={"connection": db})
            config.set_main_option("script_location", "sayso_serve.store:migrations")
            command.upgrade(config, "head")
        engine.dispose()
        if database.reserve:
            database.reserve.allocate()
    except CommandError as error:
        raise Refused(
            f"it was written by a newer sayso, or by another program ({error})", field="store"
        ) from None
    except (exc.SQLAlchemyError, OSError, ImportError) as error:
        raise Refused(f"cannot open it: {str(error).splitlines()[0]}", field="store") from None
    return url


def _resolve_url(url: str) -> URL:
    invalid_url = Refused("it should read sqlite:///FILE or postgresql://USER@HOST/DATABASE", field="store")
    try:
        parsed = make_url(url)
    except exc.ArgumentError, ValueError:
        raise invalid_url from None  # without the URL, which can hold a password
    if parsed.drivername in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.get_backend_name() == "postgresql":
        return parsed
    if parsed.get_backend_name() != "sqlite":
        raise invalid_url
    if parsed.database in (None, "", ":memory:"):
        raise Refused("SQLite needs a file, as in sqlite:///sayso.db", field="store")
    file = Path(parsed.database or "").expanduser().resolve()
    file.touch(mode=0o600)
    return parsed.set(database=str(file))
