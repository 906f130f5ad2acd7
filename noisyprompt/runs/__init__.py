"""Run directories: their records, locks, logs and checkpoints, and the migrations of older formats."""
