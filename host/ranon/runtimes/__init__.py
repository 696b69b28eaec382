"""One folder a runtime, holding all that the host knows of that vendor."""
