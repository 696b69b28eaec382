"""What calls the pipeline, or parts of it, to answer one question."""
