"""A `Loader` in a worker of a private Ray, which spares the driver the seconds and the memory of torch."""

from functools import partial
from typing import Any, cast

import ray

from nlichain.trainables.common.errors import RunError
from nlichain.trainables.models.loader import Loader


class _InWorker:
    def __init__(self) -> None:
        self._actor = ray.remote(Loader).options(num_cpus=0).remote()

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            return ray.get(getattr(self._actor, method).remote(*arguments))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None  # its message without Ray's traceback
        except ray.exceptions.RayError:
            raise RunError("The process that loads encoders died, most likely for lack of memory.") from None


def loader_in_worker() -> Loader:
    """Its process ends once nothing refers to it."""
    return cast(Loader, _InWorker())
