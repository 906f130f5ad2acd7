"""Prompt models: learnable inputs to a frozen CLIP. A forward pass never receives labels."""
