import sys

from pyinformer.cli.perturbed.roles import main

sys.exit(main())
