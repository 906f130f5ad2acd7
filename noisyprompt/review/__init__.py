"""The review page, its decisions, and the corrected output."""
