"""What a study folder remembers for its next command: its defaults, and the cache that it last used."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nlichain.search.config.defaults import Defaults
from nlichain.search.study.directory import SHARED_MARK, Location, StudyDirectory
from nlichain.search.study.records import Manifest
from nlichain.trainables.common.downloads import FOLDER, Downloads
from nlichain.trainables.common.errors import InputError, RunError
from nlichain.trainables.common.store import Store


def _manifest_in(out: Location | None) -> Manifest | None:
    with suppress(InputError, RunError):  # a fault in the folder is reported when the command opens it
        return None if out is None else StudyDirectory(out).manifest()
    return None


def defaults_for(out: Location | None) -> Defaults:
    """Return the defaults that the study in `out` began with, or this release's if `out` holds no study."""
    manifest = _manifest_in(out)
    return manifest.defaults if manifest else Defaults.current()


def cache_for(
    out: Location | None, cache: Location | None = None, warn: Callable[[str], None] | None = None
) -> Location | None:
    """Return the cache that the user named, or else the one from `nlichain fetch` that the study last used.

    Without the fetched cache the command would contact the hub, which a machine without a network cannot do. `warn`
    is told if the cache that the study last used is gone, unless the user has named another.
    """
    manifest = _manifest_in(out)
    if manifest is None or manifest.cache is None or (cache is not None and Store(cache).url != manifest.cache):
        return cache
    if warn and (warning := missing_cache_warning(manifest)):
        warn(f"{warning}. Without it, models and data that are missing are downloaded, and stages are trained again")
    return manifest.cache if Downloads.of(manifest.cache).fetched else cache


def missing_cache_warning(manifest: Manifest) -> str | None:
    """Return a warning if the local cache that a study last used has been moved, deleted or unmounted."""
    cache = manifest.cache
    if not cache or "://" in cache or any(os.path.lexists(Path(cache, name)) for name in (SHARED_MARK, FOLDER)):
        return None
    return (
        f"the cache that this study last used, {cache}, is no longer there. If it was moved, give its new path to "
        "`nlichain run` with --cache"
    )


def stage_cache(cache: Location | None, say: Callable[[str], None]) -> Location | None:
    """Return the cache in which to store encoders and intermediate stages, or None for the study folder.

    A cache that `nlichain fetch` filled may be read-only, as on a shared mount. It then supplies only downloads.
    """
    if cache is not None and Store(cache).is_read_only and Downloads.of(cache).fetched:
        say(f"The cache {cache} is read-only, so encoders and intermediate stages are stored in the study folder.")
        return None
    return cache


def downloads_for(out: Location | None, cache: Location | None = None) -> Downloads:
    """Return the folder of downloads for a command with this --out and this --cache."""
    return Downloads.of(cache_for(out, cache) or out)
