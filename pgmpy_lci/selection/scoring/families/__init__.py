"""The compiled score of one family, with one module for each kind of node. ``local_score.py`` has the interface."""
