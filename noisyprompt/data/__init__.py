"""The types that describe a dataset and a task, image decoding, few-shot sampling and near-duplicate detection."""
