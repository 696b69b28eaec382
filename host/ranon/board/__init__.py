"""From a name or an address to a connected agent."""

import os

# Set before grpc is imported. Its log lines and fork handlers only add noise to a terminal.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
