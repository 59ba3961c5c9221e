import sys

from oprig.cli import main

sys.exit(main())
