"""Runs, the training loop, evaluation, and the predictors that they produce."""
