"""Engines that hold a model, and the actor that serves one. They know no benchmark and no store."""
