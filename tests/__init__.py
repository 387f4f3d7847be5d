"""A regular package, so that the top-level ``tests`` package of sleap-io cannot shadow it."""
