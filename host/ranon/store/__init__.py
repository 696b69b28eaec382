"""Results and their evidence on disk."""
