"""Inference with a trained run: clips, long recordings, online inference and attribution."""
