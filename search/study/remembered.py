"""What a study folder remembers for its next command: its defaults, and the cache that it last used."""

from contextlib import suppress

from nlichain.search.config.defaults import Defaults
from nlichain.search.study.directory import Location, StudyDirectory
from nlichain.search.study.records import Manifest
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError, RunError


def _manifest_in(out: Location | None) -> Manifest | None:
    with suppress(InputError, RunError):  # a fault in the folder is reported when the command opens it
        return None if out is None else StudyDirectory(out).manifest()
    return None


def defaults_for(out: Location | None) -> Defaults:
    """Return the defaults that the study in `out` began with, or this release's if `out` holds no study."""
    manifest = _manifest_in(out)
    return manifest.defaults if manifest else Defaults.current()


def cache_for(out: Location | None, cache: Location | None = None) -> Location | None:
    """Return the cache that the user named, or else the one from `nlichain fetch` that the study last used.

    Without the fetched cache the command would contact the hub, which a machine without a network cannot do.
    """
    manifest = _manifest_in(out) if cache is None else None
    if manifest and manifest.cache and Downloads.of(manifest.cache).fetched:
        return manifest.cache
    return cache


def downloads_for(out: Location | None, cache: Location | None = None) -> Downloads:
    """Return the folder of downloads for a command with this --out and this --cache."""
    return Downloads.of(cache_for(out, cache) or out)
