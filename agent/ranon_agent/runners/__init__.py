"""One small program for each runtime library. They run under the board's own Python and share `harness`."""
