"""Every page and file of the dashboard, by path. The server and the report both ask here.

Templates write links from the root, as in href="/runs.html". They are made relative on the way out,
and a report is whatever they lead to. No name can pass for one, since its quotes are escaped.
"""

import heapq
import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from diffbench.history.store import Store
from diffbench.sdk.errors import NotFound
from diffbench.sdk.identity import machine_name
from diffbench.sdk.privacy import shareable
from diffbench.sdk.units import amount, direction, shift
from diffbench.web import charts, paths, wording
from diffbench.web.pages import changes, evals, findings, front, runs, series, support
from diffbench.web.visit import Reader, View, Visit

# To some browsers, no file:// address is 'self'.
POLICY = (
    "default-src 'none'; style-src 'self' file:; img-src 'self' file:; base-uri 'none'; "
    "form-action 'self'"
)
HTML = "text/html; charset=utf-8"
DOWNLOAD = "application/octet-stream"

_FOLDER = Path(__file__).parent
_STATIC = {"style.css": "text/css; charset=utf-8", "icon.svg": "image/svg+xml"}
_PART = r"([\w-]+)"
# Each * is a slug. The second page of runs.html is runs.2.html.
_PAGES: dict[str, tuple[Callable[..., View], str]] = {
    "index": (front.front, "front"),
    "machines/*": (front.front, "front"),
    "changes": (changes.listing, "changes"),
    "evals/*/*": (evals.one_eval, "eval"),
    "series": (series.listing, "series-list"),
    "series-of/*": (series.listing, "series-list"),
    "series/*": (series.one_series, "series"),
    "series/*/*": (series.one_series, "series"),
    "findings": (findings.listing, "findings"),
    "findings-of/*": (findings.listing, "findings"),
    "findings/*": (findings.one_finding, "finding"),
    "operators": (support.operators, "operators"),
    "operators/*": (support.operators, "operators"),
    "operators/*/*": (support.one_operator, "operator"),
    "runs": (runs.listing, "runs"),
    "runs/*": (runs.one_run, "run"),
}
_PAGE = re.compile(r"([\w/-]+)(?:\.([2-9]|[1-9]\d{1,8}))?\.html", re.ASCII)
_ARTIFACT = re.compile(rf"files/{_PART}/(.+)", re.ASCII)
_LINK = re.compile(r' (href|src|action)="/([^"?#]*)')


class File(NamedTuple):
    content: bytes
    media_type: str
    links: frozenset[str] = frozenset()


def get(reader: Reader, path: str, *, is_served: bool, search: str = "") -> File:
    """Raises NotFound."""
    if path in _STATIC:
        return File((_FOLDER / "static" / path).read_bytes(), _STATIC[path])
    if match := _ARTIFACT.fullmatch(path):
        return File(findings.artifact(reader, *match.groups()), DOWNLOAD)
    if page := _PAGE.fullmatch(path):
        visit = Visit(reader, is_served, int(page[2] or 1), search)
        for pattern, (gather, template) in _PAGES.items():
            if match := re.fullmatch(pattern.replace("*", _PART), page[1]):
                view = gather(visit, *match.groups())
                if visit.pager or visit.number == 1:
                    shared = {"visit": visit, "stem": page[1], "machines": reader.machines}
                    return _render(template, path, view | shared)
    raise NotFound("the dashboard has no such page")


def problem(path: str, title: str, message: str) -> File:
    return _render("problem", path, {"title": title, "message": message})


def report(store: Store) -> Iterator[tuple[str, bytes]]:
    """Each file with its path. Those in a folder come together, and so share their queries."""
    reader, waiting, seen = Reader(store), ["index.html"], {"index.html"}
    while waiting:
        file = get(reader, path := heapq.heappop(waiting), is_served=False)
        yield path, file.content
        for link in file.links - seen:
            heapq.heappush(waiting, link)
        seen |= file.links


def _render(template: str, path: str, view: View) -> File:
    links, root = set(), "../" * path.count("/")

    def relative(link: re.Match[str]) -> str:
        links.add(link[2])
        return f' {link[1]}="{root}{link[2]}'

    text = _LINK.sub(relative, _templates().get_template(f"{template}.html").render(view))
    return File(text.encode(errors="replace"), HTML, frozenset(links))


def _masked(value: object) -> object:
    """A report is for publishing. What a macro returns is Markup, and has been through here."""
    return shareable(value) if type(value) is str else value


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        finalize=_masked,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = (
        *(paths.slug, paths.file_slug, machine_name, charts.spaced),
        *(wording.tone, wording.shade, wording.times, amount, shift),
        *(direction, wording.figure, wording.clock, wording.when, wording.verdict_word),
    )
    templates.filters.update({function.__name__: function for function in filters})
    templates.globals.update(policy=POLICY, shades=wording.SHADES)
    return templates
