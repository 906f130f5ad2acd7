"""Optimized, frozen implementations of CLIP and DINOv2 that accept learned prompts."""
