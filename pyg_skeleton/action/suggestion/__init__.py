"""Active learning: ranking unlabeled clips by the value of their labels."""
