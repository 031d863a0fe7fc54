"""Settings that keep the libraries off the network and quiet. They must be in place before those are imported."""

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
    """Turn telemetry and chatter off, wherever the user has not decided otherwise."""
    for name, value in (PRIVATE | QUIET).items():
        os.environ.setdefault(name, value)


@contextmanager
def variables(values: dict[str, str]) -> Iterator[None]:
    """Set environment variables for the length of a block."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def local_ray_home() -> Iterator[dict[str, str]]:
    """The variables under which to start a local Ray, so that it stays on loopback. HOME lasts as long as the block.

    Ray asks the cloud metadata addresses which provider it is on, even with usage statistics off, unless
    ~/ray_bootstrap_config.yaml exists. So its processes get a home that holds that file and links to the real
    credentials and caches.
    """
    keep_private()
    # Ray's socket paths must fit in 107 bytes, which leaves 43 for its folder.
    home = Path(tempfile.mkdtemp(prefix="nlichain-", dir=None if len(tempfile.gettempdir()) <= 20 else "/tmp"))
    try:
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        with suppress(OSError):  # where Ray itself would put it, but without its announcement
            (Path.home() / ".ray").mkdir(0o700, exist_ok=True)
            with open(Path.home() / ".ray/auth_token", "x", opener=partial(os.open, mode=0o600)) as token:
                token.write(secrets.token_hex(32))
        for name in (".aws", ".cache", ".config", ".ray"):
            if (Path.home() / name).exists():
                (home / name).symlink_to(Path.home() / name)
        yield {
            "HOME": str(home),
            "RAY_enable_metrics_collection": "0",  # nothing reads them, and they cost a trial's core a few percent
            "RAY_task_events_report_interval_ms": "0",
            "RAY_enable_worker_prestart": "0",  # Ray would wait for a worker on each core, and then end them unused
            "RAY_prestart_worker_first_driver": "0",
            "RAY_worker_niceness": "0",  # at Ray's 15, any other busy program starves the trials
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0"),
        }
    finally:
        shutil.rmtree(home, ignore_errors=True)
