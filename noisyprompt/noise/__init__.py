"""Synthetic label noise, and files of noisy labels."""
