"""examples/sick.yaml, against the same search written with Trainer, Ray Tune and Optuna, on the same two cores."""

import json
import sys
import tempfile
from pathlib import Path

from harness import NLICHAIN, ROOT, hardware, require_data, sick_study, table, timed, write_study


def main() -> None:
    require_data()
    with tempfile.TemporaryDirectory() as scratch:
        study, out = write_study(Path(scratch, "sick.yaml"), sick_study()), Path(scratch, "out")
        ours = timed([*NLICHAIN, "run", study, "--out", out], cores=2)
        again = timed([*NLICHAIN, "run", study, "--out", out], cores=2)
        summary = json.loads((out / "summary.json").read_text())
        rows = [
            [
                name,
                f"{ours.seconds:.0f}",
                "",
                f"{summary[key]['dev_accuracy']:.3f}",
                f"{summary[key]['test_accuracy']:.3f}",
            ]
            for name, key in (("nlichain, ensemble", "ensemble"), ("nlichain, best single", "best_single"))
        ]
        print(rows, again.seconds, file=sys.stderr)
        for name, flags in (("Peer that shares prefixes", ["--share"]), ("Peer, each trial its own chain", [])):
            peer = timed([sys.executable, ROOT / "benchmarks/peer.py", study, *flags], cores=2)
            scores = json.loads(peer.output.splitlines()[-1])
            ratio = f"{peer.seconds / ours.seconds:.1f}"
            rows.append([name, f"{peer.seconds:.0f}", ratio, f"{scores['dev']:.3f}", f"{scores['test']:.3f}"])
            print(rows[-1], file=sys.stderr)
    table(f"The SICK study on {hardware()}", ["Search", "Seconds", "Times ours", "Dev", "Test"], rows)
    print(f"\nRunning the finished study again: {again.seconds:.1f} s")


if __name__ == "__main__":
    main()
