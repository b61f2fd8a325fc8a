"""`python -m nmtree`, which is also what torchrun starts."""

import sys

from nmtree.cli import main

sys.exit(main())
