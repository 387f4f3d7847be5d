"""One module per pose format. ``registry`` lists them in order of detection."""
