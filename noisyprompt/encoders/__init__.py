"""Image and text features from any supported model, through the feature cache."""
