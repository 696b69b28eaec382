"""From a name or an address to a connected agent."""
