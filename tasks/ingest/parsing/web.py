"""Read a web page as Markdown, without its furniture."""

import codecs
import re
from typing import TYPE_CHECKING

from afterword.tasks.ingest.parsing.grids import unmerge

if TYPE_CHECKING:
    from bs4 import BeautifulSoup

_CHARSET = re.compile(rb"""<(?:meta|\?xml)[^>]*?(?:charset|encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_FURNITURE = "title, script, style, template, noscript, nav, body > footer"
# Closed tabs and accordions are hidden too, but a reader can open them.
_HIDDEN = "[hidden]:not([hidden=until-found], [role=tabpanel], [role=region])"
_PERMALINKS = ("#", "\u00b6", "\u00a7")
_TABLE_PARTS = ["thead", "tbody", "tfoot", "tr", "th", "td"]


def declared_encoding(data: bytes) -> str | None:
    """None for a page that is valid UTF-8, since pages are often converted and their declaration left."""
    declared = _CHARSET.search(data[:4096])
    if not declared or data.decode(errors="ignore").encode() == data:
        return None
    try:
        name = codecs.lookup(declared[1].decode()).name
    except LookupError:
        return None
    # Browsers read Latin-1 and ASCII as Windows-1252, as `decode` does.
    return None if name == "iso8859-1" or name.startswith(("ascii", "utf")) else name


def read_page(page: str) -> tuple[str, str | None, list[str]]:
    """Return the text, the title and the links."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    # Unlike Python's own parser, lxml closes the tags that HTML lets a page leave open.
    soup = BeautifulSoup(f"<!doctype html>{page}", "lxml")
    for picture in soup.select("svg"):
        picture.extract()
    title = soup.title.get_text() if soup.title else None
    _tidy(soup)
    links = list(dict.fromkeys(str(anchor["href"]) for anchor in soup.select("a[href]")))
    converter = MarkdownConverter(
        heading_style="atx",
        strip=["a", "img", "b", "strong", "i", "em"],
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
    )
    return converter.convert_soup(soup).strip(), title, links


def _tidy(soup: "BeautifulSoup") -> None:
    permalinks = [anchor for anchor in soup.select("a[href^='#']") if anchor.get_text().strip() in _PERMALINKS]
    for tag in (*soup.select(f"{_FURNITURE}, {_HIDDEN}"), *permalinks):
        tag.extract()
    for tag in soup.select("summary, details, main, aside, header, footer, address, figure"):
        tag.name = "div"
    for power in soup.select("sup"):
        if re.fullmatch(r"[-\u2212]?\d+", power.get_text()):
            power.insert_before("^")
    # A table that holds tables or sections lays out the page. As one row of Markdown it would lose them.
    for table in [table for table in soup.select("table") if table.select_one("table, :is(h1, h2, h3) ~ p")]:
        own = [part for part in table.find_all(_TABLE_PARTS) if part.find_parent("table") is table]
        for part in (table, *own):
            part.name = "div"
    for table in soup.select("table"):
        if table.select_one("[rowspan], [colspan]"):
            unmerge(table, soup)
