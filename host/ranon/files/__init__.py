"""The host's own files: where they live, and how they are hashed, decoded and written."""
