"""Which --cache a command uses."""

from contextlib import suppress

from nlichain.search.study.directory import Location, StudyDirectory
from nlichain.trainables.common.downloads import Downloads
from nlichain.trainables.common.errors import InputError, RunError


def cache_for(out: Location | None, given: Location | None = None) -> Location | None:
    """A study keeps to the fetched cache that it last ran with, since without it hosts would be asked."""
    if given is None and out is not None:
        with suppress(InputError, RunError):  # whatever is wrong with the folder is said once it is opened
            if (last := StudyDirectory(out).manifest().cache) and Downloads.of(last).fetched:
                return last
    return given


def downloads_for(out: Location | None, cache: Location | None = None) -> Downloads:
    return Downloads.of(cache_for(out, cache) or out)
