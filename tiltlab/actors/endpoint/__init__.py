"""A model behind an OpenAI-compatible server. It runs in the driver, so the key never travels to Ray."""
