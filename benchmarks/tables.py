"""Printing Markdown tables, one row at a time."""


def print_header(*headings):
    print_row(*headings)
    print("|---" * len(headings) + "|")


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
