"""Speed and memory, beside baselines that do the same work. See docs/speed.md."""
