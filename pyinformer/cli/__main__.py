import sys

from pyinformer.cli.main import main

sys.exit(main())
