"""Metrics and summaries of timelines."""
