"""`python -m uajax`."""

import sys

from uajax.cli import main

sys.exit(main())
