"""One module for each kind of source. Each has `discover(sensor, root)`, which yields a Source for each reading."""
