import sys

from inbounds.frontends.cli import main

sys.exit(main())
