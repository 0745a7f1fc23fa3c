"""Node distributions, one per module, which implement the protocol in ``protocol.py``."""
