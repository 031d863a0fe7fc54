"""The SQLite database in which MLflow mirrors a study.

The database is `mlflow.db` in the study folder. SQLite is not safe on a shared file system, so for a folder there each
machine has a separate database on its own disk, which is rebuilt from the study's records.
"""

import os
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

from platformdirs import user_state_path

from nlichain.search.study.disks import is_shared, local_scratch
from nlichain.trainables.common.drafts import scratch_folder
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.permissions import PRIVATE, make_folder, set_sharing, study_sharing

NAME = "mlflow.db"
ARTIFACTS = "mlartifacts"


def sqlite_uri(path: Path) -> str:
    """Return the MLflow tracking URI of a SQLite file."""
    return f"sqlite:///{quote(str(path))}"


def artifacts_uri(folder: Path) -> str:
    """Return the URI of the folder in which MLflow keeps a study's artifacts, such as reports and logged models."""
    return (folder / ARTIFACTS).as_uri()


def database_path(folder: Path) -> Path:
    """Return the path of a study folder's MLflow database on this machine.

    For a folder on a shared file system, this creates a private folder for the database. That is in the user's state
    folder if it is on a local disk and writable, and otherwise in a temporary folder.
    """
    if not is_shared(folder):
        return folder / NAME
    key = digest(os.path.realpath(folder))
    lasting = user_state_path("nlichain") / key
    if not is_shared(lasting):
        with suppress(OSError):
            lasting.mkdir(0o700, parents=True, exist_ok=True)
            return lasting / NAME
    temporary = local_scratch() / key
    temporary.mkdir(exist_ok=True)
    return temporary / NAME


def prepare_database(folder: Path, create_schema: Callable[[Path], None]) -> None:
    """Make sure that a study folder has an intact MLflow database on this machine.

    A missing database is created. A damaged one is first renamed to `mlflow.db.damaged`.

    Args:
        folder: The study folder. If it was moved, the artifact locations in the database are updated.
        create_schema: A function that creates an empty MLflow database at the path that it is given.
    """
    sharing = study_sharing(folder) or PRIVATE
    with suppress(OSError):  # the folder may be read-only
        make_folder(folder / ARTIFACTS, sharing)
    path = database_path(folder)
    if not path.exists() and (folder / NAME).exists():
        with suppress(sqlite3.DatabaseError):
            _copy_database(folder / NAME, path)  # it may hold the user's notes and logged models
    try:
        _check_and_relocate(path, artifacts_uri(folder))
        return
    except sqlite3.DatabaseError as error:
        if "locked" in str(error):
            raise
        if path.exists():
            path.replace(path.with_name(f"{NAME}.damaged"))
    # Creating the schema takes seconds, and MLflow can never open a database whose creation was interrupted.
    parent = local_scratch() if is_shared(Path(tempfile.gettempdir())) else None
    with scratch_folder(parent) as scratch:
        create_schema(Path(scratch, NAME))
        _copy_database(Path(scratch, NAME), path)
    set_sharing(path, sharing)


def _check_and_relocate(path: Path, artifacts: str) -> None:
    """Point the database's artifact locations at `artifacts`. Raise `DatabaseError` if it is missing or damaged."""
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as connection, connection:
        if connection.execute("PRAGMA quick_check").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("the database is damaged")
        for (location,) in connection.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall():
            if location.endswith(f"/{ARTIFACTS}") and location != artifacts:
                for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                    connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (location, artifacts))


def _copy_database(source: Path, target: Path) -> None:
    """Copy a database in one transaction. The source is read without file locks, which a shared disk may lack."""
    with (
        closing(sqlite3.connect(f"{source.as_uri()}?immutable=1", uri=True)) as reader,
        closing(sqlite3.connect(target)) as writer,
    ):
        reader.backup(writer)
