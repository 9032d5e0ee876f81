"""Handing over an edited model, as files that need no tiltlab."""
