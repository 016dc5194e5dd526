import sys

from darknetpy.cli.main import main

sys.exit(main())
