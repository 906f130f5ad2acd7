"""Errors, atomic writes, hashing, devices and parallelism."""
