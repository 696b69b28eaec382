"""A stand-in for Qualcomm's SNPE SDK, written from its published manual. Everything in it is synthetic.

Its programs are real ELF files. The build for this machine runs, and loads libSNPE.so through the real loader;
the others only say truly what they would need. It computes real outputs, in 8 bits on the DSP. Its DLC and its
binary log are formats of its own, and its times are the real ones of its Python.

The board's environment sets a fault: STANDIN_DSP=absent makes the DSP unavailable, =absent-when-timed does so
unless layers are profiled, and =crashing makes it report success with wrong outputs and log to STANDIN_KMSG.
Every start of snpe-net-run is added to the file STANDIN_CALLS.
"""
