"""Put a run into the manual: python -m benchmarks.publish [RESULTS.json].

Rewrites the part of docs/benchmarks.md between its markers, and draws docs/benchmarks.png.
"""

import sys
from pathlib import Path

from .chart import draw
from .results import RESULTS_PATH, Results
from .tables import as_markdown

DOCS = Path(__file__).parents[1] / "docs"
BEGIN = "<!-- From here to the end marker, `make bench-publish` writes this page. -->"
END = "<!-- End of the generated part. -->"


def publish(results: Results, docs: Path) -> None:
    page = docs / "benchmarks.md"
    before, _, rest = page.read_text().partition(BEGIN)
    _, marker, after = rest.partition(END)
    if not marker:
        raise ValueError(f"{page} lacks the markers between which the tables go")
    if not results.headline():
        raise ValueError("the results have no headline rows to draw: run `make bench` first")
    draw(results.headline(), docs / "benchmarks.png")
    picture = "![pylog against its peers on the headline workloads](benchmarks.png)"
    page.write_text("\n\n".join([before + BEGIN, picture, as_markdown(results), END + after]))


if __name__ == "__main__":
    try:
        publish(Results.load(Path(sys.argv[1]) if sys.argv[1:] else RESULTS_PATH), DOCS)
    except (OSError, ValueError) as error:
        sys.exit(f"Nothing was published: {error}")
