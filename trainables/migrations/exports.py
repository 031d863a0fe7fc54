"""Upgrades an export's ensemble.json from formats 1 to 3. The members' files are the same in every format."""

from typing import Any

EXPORT_FORMAT = 4


def upgraded_export(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert the content of an ensemble.json from any earlier format to the newest one, and return it."""
    if stored["format"] >= EXPORT_FORMAT:
        return stored
    members = {
        name: {
            "kind": "zero_shot" if name.startswith("z") else "trial",
            "preprocessing": {"strip_deid": member["strip_deid"], "max_length": member["max_length"]},
            "checkpoints": member.get("checkpoints") or [f"members/{name}"],
        }
        for name, member in stored["members"].items()
    }
    # The checksums of a member with one checkpoint were listed under its id, and are now listed under its folder.
    files = {f"members/{name}" if name in members else name: sums for name, sums in stored["files"].items()}
    return stored | {"format": EXPORT_FORMAT, "members": members, "files": files}
