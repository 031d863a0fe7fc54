"""Environment variables that turn off the libraries' telemetry and logging. Set them before importing the libraries."""

import os
import secrets
import shutil
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DISABLE_SAFETENSORS_CONVERSION": "1",
}
QUIET = {
    "TRANSFORMERS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
}


def keep_private() -> None:
    """Turn off the libraries' telemetry and verbose logging, without overriding any variable that the user has set."""
    for name, value in (PRIVATE | QUIET).items():
        os.environ.setdefault(name, value)


@contextmanager
def variables(values: dict[str, str]) -> Iterator[None]:
    """Set environment variables while the block runs, and restore their earlier values afterwards."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.update(before)
        for name in values.keys() - before.keys():
            os.environ.pop(name, None)


@contextmanager
def local_ray_home() -> Iterator[dict[str, str]]:
    """Yield the environment variables with which to start a local Ray so that it contacts only loopback addresses.

    Ray queries the cloud metadata addresses to learn its provider, even with usage statistics off, unless
    ~/ray_bootstrap_config.yaml exists. So HOME is set to a temporary folder that holds that file and links to the real
    credentials and caches. The folder is deleted when the block ends.
    """
    keep_private()
    # Ray's socket paths must fit in 107 bytes, which leaves 43 for its folder.
    home = Path(tempfile.mkdtemp(prefix="nlichain-", dir=None if len(tempfile.gettempdir()) <= 20 else "/tmp"))
    try:
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        with suppress(OSError):  # create the token where Ray would, so that Ray prints no notice about it
            (Path.home() / ".ray").mkdir(0o700, exist_ok=True)
            with open(Path.home() / ".ray/auth_token", "x", opener=partial(os.open, mode=0o600)) as token:
                token.write(secrets.token_hex(32))
        for name in (".aws", ".cache", ".config", ".ray"):
            if (Path.home() / name).exists():
                (home / name).symlink_to(Path.home() / name)
        yield {
            "HOME": str(home),
            "RAY_enable_metrics_collection": "0",  # nothing reads the metrics, and they use a few percent of a core
            "RAY_task_events_report_interval_ms": "0",
            "RAY_enable_worker_prestart": "0",  # Ray would start one worker for each core, and never use them
            "RAY_prestart_worker_first_driver": "0",
            "RAY_worker_niceness": "0",  # at Ray's default of 15, any other busy program starves the trials
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0"),
        }
    finally:
        shutil.rmtree(home, ignore_errors=True)
