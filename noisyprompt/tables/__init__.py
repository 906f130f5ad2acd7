"""Tables and plots of runs. Does not import torch."""
