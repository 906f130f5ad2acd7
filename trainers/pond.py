"""Copy this file into CoOp's `trainers/`, and add `import trainers.pond` to its `train.py`.

It registers PoND on CoOp, MaPLe and PromptSRC, with the other trainers and the config keys of noisyprompt.
"""

import noisyprompt.dassl  # noqa: F401
