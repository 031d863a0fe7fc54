"""The study file that a file of pairs and a few flags stand for."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from nlichain.search.config.loader import Given
from nlichain.search.config.presets import PresetName
from nlichain.trainables.common.errors import InputError
from nlichain.trainables.common.hashing import digest
from nlichain.trainables.common.metrics import Metric
from nlichain.trainables.data.formats.locations import Frame
from nlichain.trainables.data.formats.remote import Remote
from nlichain.trainables.data.formats.sources import DataSource, written
from nlichain.trainables.data.labels import is_number, label_name
from nlichain.trainables.data.reading.columns import Layout, plain
from nlichain.trainables.data.reading.reader import first_pair

DEV_SHARE, TEST_SHARE = 0.15, 0.2
_STAMP = re.compile(r"^# As written: (\w+)\n", re.M)
_SAYS_NOTHING = re.compile(r"train(ing)?|data|pairs|dev|test|all", re.I)  # of a file's name


@dataclass(frozen=True)
class PairsOptions:
    """What the command line, or `fit`, can say of a file of pairs."""

    test: DataSource | None = None
    intermediates: tuple[DataSource, ...] = ()
    layout: Layout = field(default_factory=Layout)
    metric: Metric | None = None
    preset: PresetName | None = None
    folds: int | None = None  # 0 for a hold-out

    @property
    def given(self) -> dict[str, str]:
        """The flags that were used, each with the study's key for it."""
        flags = {
            ("--test", "target.test"): self.test,
            ("--intermediate", "intermediates"): self.intermediates,
            ("--column", "target.columns"): self.layout.columns,
            ("--label", "target.labels"): self.layout.labels,
            ("--where", "target.where"): self.layout.where,
            ("--metric", "metric"): self.metric,
            ("--preset", "preset"): self.preset,
            ("--folds", "target.folds"): self.folds is not None,
        }
        return {flag: key for (flag, key), value in flags.items() if value}

    def refuse_beside(self, study: object) -> None:
        for flag, key in self.given.items():
            raise InputError(
                f"{flag} goes with a file of pairs, and {study} is a study file. Set `{key}` in it instead."
            )


def draft_study(pairs: DataSource, options: PairsOptions, preset: str, given: Given, out: str) -> str:
    """Every choice is spelled out, so that the user sees what there is to change. It holds paths, and no pair."""
    layout, test = options.layout, written(options.test) if options.test else TEST_SHARE
    defaults, time_limit = given.defaults.study, given.time_limit
    sets = {name: _source(path, _layout_in(path, layout)) for name, path in _named(options.intermediates)}
    own: dict[str, Any] = {
        "name": _stem(pairs)[:200],
        "preset": preset,
        "metric": options.metric or defaults["metric"],
        "seed": defaults["seed"],
    }
    scoring = {"folds": options.folds} if options.folds else {"dev": DEV_SHARE}
    own |= {"time_limit": _duration(time_limit)} if time_limit else {}
    own["target"] = _source(pairs, layout) | scoring | {"test": test}
    own |= {"intermediates": sets, "chains": [[], *([name] for name in sets)]} if sets else {}
    study = own | given.defaults.with_preset(own)
    for section, keys in {"target": ["stratify"], "training": ["recipe", "max_length"]}.items():
        study[section] = own.get(section, {}) | {key: defaults[section][key] for key in keys} | study[section]
    text = (
        "# Made by `nlichain run` from a file of pairs. nlichain's docs/study.md describes every key.\n"
        "# Edit it as you like: it is then never replaced. To run it:\n"
        f"#   nlichain run {' '.join(shlex.join([f'{out}/study.yaml', '--out', out]).splitlines())}\n"
    ) + yaml.safe_dump(study, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
    return f"{text}# As written: {digest(text)}\n"


def is_unedited(text: str) -> bool:
    stamp = _STAMP.search(text)
    return stamp is not None and stamp[1] == digest(_STAMP.sub("", text))


def _source(path: DataSource, layout: Layout) -> dict[str, Any]:
    where = {column: list(values) for column, values in layout.where.items()}
    said = {"columns": dict(layout.columns), "labels": dict(layout.labels), "where": where}
    return {"train": written(path)} | {key: value for key, value in said.items() if value}


def _layout_in(path: DataSource, layout: Layout) -> Layout:
    """What applies to this file, of all that was said of the target. An intermediate set often comes from elsewhere."""
    stream = first_pair(path, Layout(layout.columns, optional=tuple(layout.columns)))
    names, numbered = set(map(plain, stream.header)), not stream.naming.from_metadata
    return Layout(
        {role: name for role, name in layout.columns.items() if plain(name) in names},
        {name: meaning for name, meaning in layout.labels.items() if numbered or not is_number(label_name(name))},
    )


def _stem(path: DataSource) -> str:
    if isinstance(path, Frame):
        return path.name
    if isinstance(path, Remote):
        return path.repository.split("/")[1] if path.repository else _stem(Path("/", path.name))
    stem = re.sub(r"[-_.]*\*", "", Path(path.name.removesuffix(".gz")).stem).strip() or "pairs"
    return f"{folder}-{stem}" if _SAYS_NOTHING.fullmatch(stem) and (folder := path.absolute().parent.name) else stem


def _named(paths: Sequence[DataSource]) -> list[tuple[str, DataSource]]:
    stems = [_stem(path) for path in paths]
    numbered = [f"{stem}-{at}" if stems.count(stem) > 1 else stem for at, stem in enumerate(stems, 1)]
    return list(zip(numbered, paths, strict=True))


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.0f}m" if seconds % 60 == 0 else f"{seconds:f}".rstrip("0").rstrip(".") + "s"
