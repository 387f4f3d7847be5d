"""The per-frame network, its input features and its loss."""
