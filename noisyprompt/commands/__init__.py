"""One module for each subcommand. None imports torch at module level, so that `--help` and input errors are fast.

`add_arguments(parser)` declares a command's flags, and `run_command(args)` returns the exit status, or None for 0.
"""
