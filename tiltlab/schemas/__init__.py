"""What the layers agree on: the experiment file, requests and replies, tables and views."""
