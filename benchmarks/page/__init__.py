"""The benchmarks page and the README's chart, from one build's figures."""

from pathlib import Path
from string import Template

from ..harness import Results
from .contents import SECTIONS
from .rows import render


def page(results: Results) -> tuple[str, list[str]]:
    """The page's text, and the figures that it lacks."""
    tables, gaps = {}, []
    for name, rows in SECTIONS.items():
        tables[name], lacking = render(rows, results)
        gaps += lacking
    template = Template(Path(__file__).with_name("template.md").read_text())
    return template.substitute(results.environment, **tables), gaps


def publish(results: Results, docs: Path) -> list[str]:
    """Writes both. Returns the figures that were not measured, which the page says too."""
    from .chart import draw

    text, gaps = page(results)
    (docs / "benchmarks.md").write_text(text)
    draw(results).savefig(docs / "images" / "headline.svg", metadata={"Date": None, "Creator": None})
    return gaps
