"""An editable install sees the source through .links/. An sdist cannot hold those links, so they are made here."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LINKS = ("api/__init__.py", "api/py.typed", "search", "ensembling", "trainables")


class Links(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            package = Path(self.root, ".links/nlichain")
            package.mkdir(parents=True, exist_ok=True)
            for source in LINKS:
                if not (link := package / Path(source).name).is_symlink():
                    link.symlink_to(f"../../{source}")
