"""The interactive view as one page that needs no network, for a file or a notebook."""

import base64
import hashlib
from functools import cache
from html import escape
from pathlib import Path

from sayso.schema import ResultData

STATIC = Path(__file__).parent / "static"

#: Where the result goes in the template. static/home/job.js fills it too.
_RESULT_PLACEHOLDER = '"the result"'


def render_page(result: ResultData) -> str:
    # With no `<` in it, the data can neither end its element nor open a comment.
    return build_template().replace(_RESULT_PLACEHOLDER, result.model_dump_json().replace("<", "\\u003c"))


def render_frame(result: ResultData) -> str:
    """In a frame, the view is apart from a notebook's styles, shortcuts and typesetting of `$`."""
    style = "width:100%;height:640px;border:0;border-radius:12px"
    page = escape(render_page(result))
    return f'<div><iframe title="sayso result" style="{style}" srcdoc="{page}"></iframe></div>'


@cache
def build_template() -> str:
    script = _bundle_scripts()
    style = _read_asset("view.css")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; script-src {_compute_csp_hash(script)}; style-src {_compute_csp_hash(style)}">
<title>sayso</title>
<style>{style}</style>
</head>
<body class="saved">
<noscript>This explanation needs JavaScript.</noscript>
<script type="application/json" id="result">{_RESULT_PLACEHOLDER}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def _bundle_scripts() -> str:
    """The view's modules as one. Their top-level names are distinct, and only the entry point runs code."""
    names = sorted(
        (path.name for path in (STATIC / "view").glob("*.js")), key=lambda name: (name == "saved.js", name)
    )
    return "".join(
        line
        for name in names
        for line in _read_asset(name).splitlines(True)
        if not line.startswith("import ")
    )


def _read_asset(name: str) -> str:
    return (STATIC / "view" / name).read_text("utf-8")


def _compute_csp_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
