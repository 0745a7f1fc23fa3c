"""Convert a network's parameters to another DAG, preserving the joint distribution."""
