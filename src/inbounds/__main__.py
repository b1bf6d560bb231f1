import sys

from inbounds.cli import main

sys.exit(main())
