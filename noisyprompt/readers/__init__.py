"""Readers of users' directories, label files and exports. Each yields label records, which `assemble` combines."""
