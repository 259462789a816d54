import sys

from bids_manifold.cli import main

sys.exit(main())
