"""Importing this registers our trainers, config keys, datasets and label noise with an unpatched Dassl.

A "Dassl project" is the program that imports it, such as CoOp's `train.py`. `python -m noisyprompt.dassl` runs a
project that does not.
"""

from noisyprompt.dassl.importing import import_dassl

import_dassl()

from noisyprompt.dassl.registration import register_all  # noqa: E402
from noisyprompt.dassl.trainers import DasslTrainer  # noqa: E402

__all__ = ["DasslTrainer"]

register_all()
