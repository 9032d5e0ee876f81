"""A run in plain words: the answers that open the report, and that a run prints when it ends."""
