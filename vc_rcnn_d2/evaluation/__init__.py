"""How well a model predicts, and how much its features know."""
