"""Compares examples/sick.yaml with the same search written with Trainer, Ray Tune and Optuna, on two cores."""

import json
import sys
import tempfile
from pathlib import Path

from harness import NLICHAIN, ROOT, hardware, require_data, sick_study, table, timed, write_study


def main() -> None:
    require_data()
    with tempfile.TemporaryDirectory() as scratch:
        study = write_study(Path(scratch, "sick.yaml"), sick_study())
        out = Path(scratch, "out")
        first_run = timed([*NLICHAIN, "run", study, "--out", out], cores=2)
        second_run = timed([*NLICHAIN, "run", study, "--out", out], cores=2)
        summary = json.loads((out / "summary.json").read_text())
        rows = []
        for name, key in (("nlichain, ensemble", "ensemble"), ("nlichain, best single", "best_single")):
            scores = [f"{summary[key][f'{split}_accuracy']:.3f}" for split in ("dev", "test")]
            rows.append([name, f"{first_run.seconds:.0f}", "", *scores])
        print(rows, second_run.seconds, file=sys.stderr)
        for name, flags in (("Peer that shares prefixes", ["--share"]), ("Peer that trains a chain per trial", [])):
            peer = timed([sys.executable, ROOT / "benchmarks/peer.py", study, *flags], cores=2)
            accuracy = json.loads(peer.output.splitlines()[-1])
            ratio = f"{peer.seconds / first_run.seconds:.1f}"
            rows.append([name, f"{peer.seconds:.0f}", ratio, f"{accuracy['dev']:.3f}", f"{accuracy['test']:.3f}"])
            print(rows[-1], file=sys.stderr)
    table(f"The SICK study on {hardware()}", ["Search", "Seconds", "Time relative to nlichain", "Dev", "Test"], rows)
    print(f"\nRunning the finished study again took {second_run.seconds:.1f} s")


if __name__ == "__main__":
    main()
