"""Cross-validation of any task, with folds of whole subjects or recordings."""
