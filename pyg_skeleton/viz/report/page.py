"""Writing a report's content, scripts and style sheet as one HTML file."""

import hashlib
import json
from base64 import b64encode
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path, PureWindowsPath
from typing import Any

from pyg_skeleton.files import write_atomically

# The scripts, the style sheet and the notes on sampling fit in the remainder of 20 MB.
MAX_CONTENT_BYTES = 19_000_000

_MAX_NAME_LENGTH = 100
_SCRIPTS = ("dom.js", "data.js", "skeleton.js", "timeline.js", "player.js", "charts.js", "main.js")
_TEMPLATE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Report</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
<noscript>This report requires JavaScript.</noscript>
<script type="application/json" id="content">{content}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def write_page(content: Mapping[str, Any], path: Path) -> None:
    """Write the page. Its policy permits only its own script and style, and local videos."""
    assets = files(__package__)
    style = assets.joinpath("report.css").read_text(encoding="utf-8")
    script = "\n".join(assets.joinpath(name).read_text(encoding="utf-8") for name in _SCRIPTS)
    policy = (
        f"default-src 'none'; script-src {_hash_source(script)}; style-src {_hash_source(style)}; "
        "img-src data:; media-src 'self' file:; base-uri 'none'; form-action 'none'"
    )
    page = _TEMPLATE.format(policy=policy, style=style, script=script, content=_serialize(content))
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(page.encode())


def count_bytes(content: Any) -> int:
    """Return the size of ``content`` in a page, including a separator."""
    return len(_serialize(content)) + 1


def shorten_name(name: object) -> str:
    """Replace the middle of a long name by an ellipsis."""
    text = str(name)
    half = _MAX_NAME_LENGTH // 2
    return text if len(text) <= _MAX_NAME_LENGTH else f"{text[:half]}…{text[1 - half :]}"


def format_file_name(name: str) -> str:
    """Return a relative path as it is, and only the last component of one that leaves the dataset."""
    path = PureWindowsPath(name)  # It parses the separators of every platform.
    is_external = path.root or path.parts[:1] in (("..",), ("~",))
    return shorten_name(path.name if is_external else name)


def _serialize(content: Any) -> str:
    # Without "<", no name can end the script element or start a comment in it.
    return json.dumps(content, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")


def _hash_source(source: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
