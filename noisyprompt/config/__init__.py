"""The typed config: its schema, its presets, and the validation that runs before any data or model loads."""
