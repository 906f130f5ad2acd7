"""Load any dataset, and build a run's task from it."""
