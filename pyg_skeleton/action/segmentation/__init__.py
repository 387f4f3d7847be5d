"""Training a per-frame model on annotated recordings."""
