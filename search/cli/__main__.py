import sys

from nlichain.search.cli import main

sys.exit(main())
