"""Draws the ratios in `docs/performance.md` as `docs/performance.svg`."""

import math
import re
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).parents[2] / "docs"
SUITES = ["one-agent", "crowd", "stream", "vision", "large", "large-threads", "tflite"]
TICKS = [0.5, 1, 2, 4, 8, 16]
WIDTH, LEFT, RIGHT, TOP, LINE = 760, 250, 30, 56, 18
WIN, LOSS, INK, RULE = "#2a7f62", "#c4452d", "#222222", "#dddddd"

Ratios = list[tuple[str, float]]


def read_suites(markdown: str) -> dict[str, Ratios]:
    sections = re.findall(r"^### (\S+)\n(.*?)(?=^#|\Z)", markdown, re.MULTILINE | re.DOTALL)
    row = re.compile(r"^\| (.+?) \|.*\| ([\d.]+)\u00d7 \|$", re.MULTILINE)
    return {
        name: [(workload, float(ratio)) for workload, ratio in row.findall(body)]
        for name, body in sections
        if name in SUITES
    }


def position(ratio: float) -> float:
    """The scale is logarithmic, so that a loss is as long as a win by the same factor."""
    share = math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
    return round(LEFT + share * (WIDTH - LEFT - RIGHT), 1)


def label(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {style}>{escape(words)}</text>'


def bar(y: int, workload: str, ratio: float) -> list[str]:
    start, end = sorted([position(1), position(ratio)])
    colour = WIN if ratio >= 1 else LOSS
    return [
        label(LEFT - 10, y, workload, 'text-anchor="end"'),
        f'<rect x="{start:g}" y="{y - 11}" width="{end - start:.1f}" height="13" fill="{colour}"/>',
        label(end + 5, y, f"{ratio:.2f}"),
    ]


def draw(suites: dict[str, Ratios]) -> str:
    marks, y = [], TOP
    for name, ratios in suites.items():
        y += LINE
        marks.append(label(10, y, name, 'font-weight="bold"'))
        for workload, ratio in ratios:
            y += LINE
            marks += bar(y, workload, ratio)
    height = y + LINE
    axis = [label(10, 22, "The fastest peer's time divided by Nervure's", 'font-size="15"')]
    for tick in TICKS:
        colour = INK if tick == 1 else RULE
        axis.append(f'<path d="M{position(tick):g} {TOP}V{height - 8}" stroke="{colour}"/>')
        axis.append(label(position(tick), TOP - 6, f"{tick:g}", 'text-anchor="middle"'))
    opening = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"',
        f'     font-family="sans-serif" font-size="12" fill="{INK}">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    return "\n".join([*opening, *axis, *marks, "</svg>\n"])


if __name__ == "__main__":
    chart = draw(read_suites((DOCS / "performance.md").read_text(encoding="utf-8")))
    (DOCS / "performance.svg").write_text(chart, encoding="utf-8")
