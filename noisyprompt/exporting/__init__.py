"""Export a finished run as a model that predicts without noisyprompt."""
