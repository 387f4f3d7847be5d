"""Annotation formats: the labels and time intervals of recordings."""
