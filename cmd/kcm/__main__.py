import sys

from kcm.main import main

sys.exit(main())
