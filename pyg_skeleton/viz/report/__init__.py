"""The HTML report: its page, scripts and style sheet, and the encoding of its poses."""
