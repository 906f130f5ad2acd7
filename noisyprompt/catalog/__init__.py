"""The benchmark datasets: specifications, downloads and loaders."""
