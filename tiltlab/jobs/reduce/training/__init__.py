"""The job that trains an edit: its settings, the text that it learns from, and users' own objectives."""
