"""A query's results, for the terminal and as a page of pictures."""

import base64
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from nightbridge.files import marked_with, write_output
from nightbridge.model.index import Hit
from nightbridge.report.formatting import grid
from nightbridge.text import one_line, printable

is_results_page = marked_with(b'<meta name="generator" content="nightbridge query">')
_PAGE = Path(__file__).parent / "assets" / "hits.html"


def hit_lines(hits: Sequence[Hit]) -> list[str]:
    columns = [["video", *(one_line(hit.video) for hit in hits)], ["score", *(f"{hit.score:.4f}" for hit in hits)]]
    if hits[0].start is not None:
        columns += [[name, *(f"{getattr(hit, name):.2f}" for hit in hits)] for name in ("start", "end")]
    lines = grid(columns)
    for name, limit in (("caption", 60), ("path", 400)):  # text reads best from the left, which `grid` does not give
        if any(getattr(hit, name) for hit in hits) and len(lines) == len(hits) + 1:
            cells, width = [name, *(one_line(getattr(hit, name) or "", limit) for hit in hits)], max(map(len, lines))
            lines = [f"{line:{width}}  {cell}".rstrip() for line, cell in zip(lines, cells, strict=True)]
    return lines


def write_page(path: Path, text: str, hits: Sequence[Hit], store: Path) -> None:
    """One file that holds its pictures and loads nothing."""
    from nightbridge.features.thumbnails import read_thumbnails

    found = read_thumbnails(store, {hit.video for hit in hits})
    pictures = {video: base64.b64encode(picture).decode() for video, picture in found.items()}
    templates = Environment(autoescape=True, undefined=StrictUndefined, finalize=printable)
    page = templates.from_string(_PAGE.read_text()).render(text=text, hits=hits, pictures=pictures)
    write_output(path, page.encode(), is_results_page)
