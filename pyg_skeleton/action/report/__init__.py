"""The content of the HTML report of a run or a cross-validation."""
