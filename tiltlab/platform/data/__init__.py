"""Public data sets and the reader of users' tables."""
