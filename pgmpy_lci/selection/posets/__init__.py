"""The search for the best poset, which is a transitive DAG."""
