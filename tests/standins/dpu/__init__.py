"""Strict stand-ins for DNNDK and Vitis AI, and synthetic boards and models for them.

They follow N2Cube's and VART's open source and published logs, refuse what the real ones refuse, and compute real
int8 convolutions. Model files are of forms made up here, but for the sections of a .elf. No time means anything.
"""
