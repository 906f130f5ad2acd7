"""Copy this file into CoOp's `trainers/`, and add `import trainers.namvp` to its `train.py`.

It registers NAMVP, with the other trainers and the config keys of noisyprompt.
"""

import noisyprompt.dassl  # noqa: F401
