"""Copy this file into CoOp's `trainers/`, and add `import trainers.kernel_em` to its `train.py`.

It registers KernelEM and KernelEMCoOp, with the other trainers and the config keys of noisyprompt.
"""

import noisyprompt.dassl  # noqa: F401
