"""Copy this file into CoOp's `datasets/`, and add `import datasets.own_data` to its `train.py`.

It registers the dataset OwnData, for any trainer: the class directories, or the CSV file, that `--root` names.
"""

import noisyprompt.dassl  # noqa: F401
