import sys

from distgnn.launch.cli import main

sys.exit(main())
