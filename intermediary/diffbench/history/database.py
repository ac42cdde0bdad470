"""Opens the database, and brings its schema up to date."""

from pathlib import Path

import platformdirs
from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from diffbench.history.tables import REVISION
from diffbench.sdk.errors import BadInput, first_line

# Several runs may share the file, and each holds its lock for milliseconds.
_LOCK_WAIT_SECONDS = 60


def open_database(location: str) -> Engine:
    """`location` is a SQLite URL, a file's path, or empty for the user's own store."""
    url = _url(location)
    engine = create_engine(url, connect_args={"timeout": _LOCK_WAIT_SECONDS})
    # A transaction that reads and then writes fails at once if another has written meanwhile.
    # Taking the write lock first makes it wait instead, and makes a migration atomic.
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    try:
        with engine.begin() as connection:
            _migrate(connection, url)
    except DBAPIError as error:
        cause = first_line(error.orig or error)
        raise BadInput(f"cannot open the store {url.database}: {cause}") from None
    return engine


def _url(location: str) -> URL:
    if not location:
        try:
            folder = platformdirs.user_data_path("diffbench", ensure_exists=True)
        except OSError as error:
            raise BadInput(f"cannot make the store's folder ({error}); pass --db") from None
        location = str(folder / "diffbench.db")
    if "://" not in location:
        return URL.create("sqlite", database=location)
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        raise BadInput("the store's URL is malformed; try sqlite:///results.db") from None
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise BadInput(f"the store must be a SQLite file, as in sqlite:///results.db, not {url}")
    return url


def _migrate(connection: Connection, url: URL) -> None:
    found = None
    tables = inspect(connection).get_table_names()
    if "alembic_version" in tables:
        found = connection.scalar(text("SELECT version_num FROM alembic_version"))
    elif tables:
        raise BadInput(f"{url.database} is another program's database, not a diffbench store")
    if found == REVISION:
        return
    # Imported late: it would add a third to the time that every run takes to start.
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    scripts = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    try:
        command.upgrade(config, REVISION)
    except CommandError:
        raise BadInput(
            f"the store {url.database} has schema {found}, and this diffbench knows those up to "
            f"{REVISION}: upgrade diffbench, or pass another --db"
        ) from None
