"""Cuts Data Docs off from the network.

As built, each page loads a dozen scripts from CDNs and a time-stamped logo from the vendor, who would learn when
the checks ran and who read them.
"""

import re
import shutil
from pathlib import Path

_FETCHES = re.compile(r"<script\b.*?</script>|<link\b[^>]*>|<img\b[^>]*>|<style\b.*?</style>", re.DOTALL)
_HEAD = """<head>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2933; max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100%; margin-bottom: 1rem }
th, td { border-bottom: 1px solid #d9dee3; padding: .3rem .6rem; text-align: left }
nav, footer, button, .modal, .nav, #ge-cta-footer, .col-lg-2, .d-none { display: none }
.collapse:not(.show), [data-toggle="collapse"] { display: none }
h5, h6 { font-size: 1.1rem; margin: 1.2rem 0 .4rem }
.badge { background: #eef1f4; padding: 0 .3rem; border-radius: 3px }
.text-success::before { content: "passed "; color: #1a7f45; font-style: normal }
.text-danger::before { content: "FAILED "; color: #b3261e; font-style: normal; font-weight: bold }
</style>"""


def make_offline(docs: Path) -> None:
    shutil.rmtree(docs / "static")
    for page in docs.rglob("*.html"):
        html = _FETCHES.sub("", page.read_text(encoding="utf-8"))
        page.write_text(html.replace("<head>", _HEAD, 1), encoding="utf-8")
