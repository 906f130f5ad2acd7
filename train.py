import sys

from noisyprompt.commands.coop_train import main

if __name__ == "__main__":
    sys.exit(main())
