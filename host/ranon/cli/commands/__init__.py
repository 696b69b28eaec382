"""One module a command, named after it and exporting `command`.

`ranon --help` imports them all, so each imports only click and ranon.cli at the top.
"""
