import sys

from noisyprompt.dassl.launcher import main

sys.exit(main())
