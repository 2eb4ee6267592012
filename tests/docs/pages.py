"""Find the pages of the manual, and the code in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, language):
    return [code for kind, code in _BLOCK.findall(PAGES[page].read_text()) if kind == language]


def pages_with(language):
    return [page for page in PAGES if blocks(page, language)]


def prose(page):
    return _BLOCK.sub("", PAGES[page].read_text())


def at_home(code, url):
    """With every cluster as the tests' own, and every absolute path in the working directory."""
    code = re.sub(r"kafka://[\w:,]+", str(url), code).replace("SASL_SSL", "PLAINTEXT")
    return re.sub(r"""(?<=[ "])/(?=(var|mnt|backups)/)""", "", code)
