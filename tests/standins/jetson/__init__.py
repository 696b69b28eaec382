"""A synthetic Jetson: its sysfs tree, and strict stand-ins for trtexec, nvpmodel and jetson_clocks.

The stand-ins follow trtexec's open source at 7.1.3, 8.5.2 and 10.3.0, and published logs. They refuse what the real
tools refuse and compute real outputs with ONNX Runtime. No file here came from a board, and no time means anything.
"""
