"""KernelEM on images: the one entry point for audits and training."""
