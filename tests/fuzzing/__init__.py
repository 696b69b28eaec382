"""Damaged files for every reader: a short form in test_readers.py, and a long one in __main__.py."""
