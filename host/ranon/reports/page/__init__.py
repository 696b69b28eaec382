"""The HTML report: one file, drawn on the host, with no script and nothing to fetch."""
