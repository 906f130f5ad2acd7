"""Denoisers, which select and correct training labels, and the robust losses. They work with any prompt model."""
