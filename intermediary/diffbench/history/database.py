"""Opens the database, and brings its schema up to date. Only this module knows which kind it is."""

import importlib
import sqlite3
import time
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import orjson
import platformdirs
from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Insert,
    Table,
    create_engine,
    event,
    inspect,
    make_url,
    text,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError

from diffbench.history.tables import REVISION
from diffbench.sdk.errors import BadInput, first_line

# Several runs may share the file, and each holds its lock for milliseconds.
_LOCK_WAIT_SECONDS = 60
_POSTGRESQL = ("postgresql", "postgres", "postgresql+psycopg")
# The URL may override these. With them, a server that vanishes is noticed in 20 s, not in hours.
_TIME_LIMITS = {
    "connect_timeout": "10",
    "keepalives_idle": "5",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
}
# Compiling one of our queries outlasts running it. And the server must notice that we have
# vanished, or it would keep the locks that our next attempt needs.
_SESSION = {
    "jit": "off",
    "tcp_keepalives_idle": "5",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
}
# Any number, so long as every version of diffbench uses the same.
_MIGRATION_LOCK = 0x64696666
# Far below either database's limit on the parameters of a statement.
_KEYS_AT_ONCE = 500
_EXAMPLES = "sqlite:///results.db or postgresql://user@host/name"


def open_database(location: str) -> Engine:
    """`location` is a URL, a SQLite file's path, or empty for the user's own store."""
    url = _url(location)
    engine = _engine(url)
    try:
        with engine.connect() as connection:
            _migrate(connection)
            if engine.name == "sqlite":
                _use_write_ahead_log(connection)
    except (DBAPIError, BadInput) as error:
        engine.dispose()
        cause = first_line(getattr(error, "orig", error))
        raise BadInput(f"cannot open the store {url.database or url.host}: {cause}") from None
    return engine


def is_outage(error: DBAPIError) -> bool:
    """Whether PostgreSQL is out of reach, stopping or starting. A failed connection has no code."""
    code = getattr(error.orig, "sqlstate", "")
    return error.connection_invalidated or (code is None and isinstance(error, OperationalError))


@cache
def insert_if_new(dialect: str, table: Table) -> Insert:
    """Skips a row whose key is taken, even by a transaction that has yet to commit."""
    insert = importlib.import_module(f"sqlalchemy.dialects.{dialect}").insert
    statement: Insert = insert(table).on_conflict_do_nothing()
    return statement


def batched(keys: Sequence[str]) -> Iterator[Sequence[str]]:
    return (keys[start : start + _KEYS_AT_ONCE] for start in range(0, len(keys), _KEYS_AT_ONCE))


def _url(location: str) -> URL:
    if not location:
        try:
            folder = platformdirs.user_data_path("diffbench", ensure_exists=True)
        except OSError as error:
            raise BadInput(f"cannot make the store's folder ({error}); pass --db") from None
        location = str(folder / "diffbench.db")
    if "://" not in location and not location.startswith(tuple(f"{s}:" for s in _POSTGRESQL)):
        return URL.create("sqlite", database=location)
    # No message here quotes the URL, since it may hold a password.
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        raise BadInput(f"the store's URL is malformed; try {_EXAMPLES}") from None
    if url.drivername in _POSTGRESQL:
        # The end of such a password would be taken for the host, and appear in errors.
        if location.count("@") > 1:
            raise BadInput("the store's URL has more than one @; write those in a password as %40")
        url = url.set(drivername="postgresql+psycopg")
        return url.set(query={**_TIME_LIMITS, **url.query})
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise BadInput(f"the store must be a SQLite file or PostgreSQL, as in {_EXAMPLES}")
    return url


def _engine(url: URL) -> Engine:
    # With no limit on connections, readers can never keep the writer waiting for one.
    options: dict[str, Any] = {"max_overflow": -1, "json_deserializer": orjson.loads}
    options["json_serializer"] = lambda value: orjson.dumps(value).decode()
    if url.drivername == "sqlite":
        # The driver begins a transaction at its first write, so a reader takes no lock.
        arguments = {"timeout": _LOCK_WAIT_SECONDS, "isolation_level": "IMMEDIATE"}
        engine = create_engine(url, connect_args=arguments, **options)
        event.listen(engine, "connect", _sync_at_checkpoints)
        return engine
    try:
        engine = create_engine(url, pool_pre_ping=True, client_encoding="utf8", **options)
    except ImportError:
        raise BadInput("PostgreSQL needs a driver: pip install 'diffbench[postgres]'") from None
    event.listen(engine, "connect", _tune_session)
    return engine


def _tune_session(connection: Any, record: object) -> None:
    """A setting that the server's owner or the URL has chosen stays."""
    connection.execute(
        "SELECT set_config(name, %s::jsonb ->> name, false) FROM pg_settings "
        "WHERE name = ANY(%s) AND source = 'default'",
        (orjson.dumps(_SESSION).decode(), list(_SESSION)),
    )
    connection.commit()


def _sync_at_checkpoints(connection: sqlite3.Connection, record: object) -> None:
    """A commit then survives the death of the process, and a power cut leaves the file sound."""
    connection.execute("PRAGMA synchronous = NORMAL")


def _use_write_ahead_log(connection: Connection) -> None:
    """Readers and the writer then pass each other. SQLite does not wait for the switch's lock."""
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            return
        except OperationalError as error:
            if "locked" not in str(error.orig) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _revision(connection: Connection) -> str | None:
    tables = set(inspect(connection).get_table_names())
    if not tables:
        return None
    if not tables >= {"alembic_version", "runs", "events"}:
        raise BadInput("it is another program's database")
    revision: str = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _migrate(connection: Connection) -> None:
    if (found := _revision(connection)) == REVISION:
        return
    # Imported late: it would add a third to the time that every run takes to start.
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    # Alembic reads the revision again under this lock, so those who waited find nothing to do.
    if connection.engine.name == "sqlite":
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
    config = Config(attributes={"connection": connection})
    scripts = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    try:
        command.upgrade(config, REVISION)
    except CommandError:
        raise BadInput(
            f"it has schema {found}, and this diffbench knows those up to {REVISION}: "
            "upgrade diffbench, or pass another --db"
        ) from None
    connection.commit()
