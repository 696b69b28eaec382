"""Qualcomm's SNPE, on the RB5 and boards like it."""
