import sys

from noisyprompt.cli import main

sys.exit(main())
