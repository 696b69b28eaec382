"""sim://TARGET boards: the real agent on a generated sysfs tree, computing in the accelerator's number format."""
