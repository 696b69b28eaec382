"""Benchmark a model on an edge board: did it run on the accelerator, is it right, and if not, why?"""
