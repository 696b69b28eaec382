"""The agent: keeps files, runs steps, samples sensors and returns raw evidence. Python 3.6, no native code."""
