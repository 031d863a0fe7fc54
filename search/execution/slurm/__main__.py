"""examples/study.sbatch runs this module. Its name must not change, because users keep copies of that script."""

import sys

from nlichain.search.execution.slurm.batch import main

sys.exit(main(sys.argv[1:]))
