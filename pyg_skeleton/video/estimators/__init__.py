"""Pose estimators, their interface and their registry."""
