"""Writing text: the loop, the keys and values, and the choice of each token."""
