"""Copy this file into CoOp's `datasets/`, and add `import datasets.food101n` to its `train.py`.

It registers the dataset Food101N, for any trainer.
"""

import noisyprompt.dassl  # noqa: F401
