#!/usr/bin/env python
"""Makes the stack's tokens and the database's password, unless an earlier start has."""

import os
import secrets
from pathlib import Path

_FOLDER = Path("/secrets")


def _keep(name: str, content: str, mode: int = 0o400) -> str:
    path = _FOLDER / name
    if not path.exists():
        draft = path.with_suffix(".draft")
        draft.unlink(missing_ok=True)
        with draft.open("w") as file:
            print(content, file=file, flush=True)
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.rename(path)
    return path.read_text().strip()


if __name__ == "__main__":
    _keep("client/token", secrets.token_hex())
    _keep("peer/token", secrets.token_hex())
    # PostgreSQL runs as another user, and libpq reads only a file that is private.
    password = _keep("database/password", secrets.token_hex(), 0o444)
    _keep("database/pgpass", f"*:*:*:diffbench:{password}")
