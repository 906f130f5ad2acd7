"""Fill the feature cache ahead of an audit or a run."""
