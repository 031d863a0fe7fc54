"""SICK, HealthVer and COVID-Fact at one size, in whole groups. Needs no more than NumPy and the readers."""

import json
from pathlib import Path

from harness import DATA

from nlichain.trainables.data.pairs import PairSet
from nlichain.trainables.data.reading.reader import read_pairs
from nlichain.trainables.data.splitting import sample, split_off

# What is labelled for training, and the test split. HealthVer's own training file is not available.
FILES = {
    "SICK": ("sick/SICK_train.txt", "sick/SICK_test_annotated.txt"),
    "HealthVer": ("healthver/healthver_dev.csv", "healthver/healthver_test.csv"),
    "COVID-Fact": ("covidfact/train.tsv", "covidfact/test1.tsv"),
}


def drawn(name: str, sizes: list[int], seed: int) -> list[PairSet]:
    """Parts of the training file, of about these sizes, that share no premise."""
    rest, parts = read_pairs(DATA / FILES[name][0]), []
    for size in sizes:
        rest, part = split_off(rest, size, seed)
        parts.append(part)
    return parts


def test_split(name: str, most: int | None = None) -> PairSet:
    return sample(read_pairs(DATA / FILES[name][1]), most, 0)


def write_pairs(path: Path, parts: dict[str, PairSet]) -> None:
    """As one file, in which each id begins with the name of its part."""
    rows = (
        {"id": f"{name}-{row}", "premise": pair.premise, "hypothesis": pair.hypothesis, "label": pair.label}
        for name, part in parts.items()
        for row, pair in enumerate(part.pairs)
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
