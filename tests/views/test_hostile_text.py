"""Recorded text stays text, wherever it is shown."""

import io
import re
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

import observatory
from observatory.analysis.comparison import comparison_views
from observatory.views import terminal
from observatory.views.markdown import session_markdown
from observatory.views.source import lens_views, record_views
from observatory.views.summary import static_summary
from tests.support import toy

HOSTILE = (
    "</script></noscript></title></pre><img src=x onerror=alert(1)><!-- [link](http://x.test) ![](x) $\\bad$ "
    "[bold red]rich[/] \x1b]0;title\x07\x1b[2J\x9b\r\u202e\udcff\n```\n# heading\n`` `<img>` ` <img>\\`"
)


class Elements(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)


@pytest.fixture
def session():
    with (
        pytest.raises(ValueError, match="script"),
        toy.alone(name=HOSTILE) as session,
        observatory.region(HOSTILE),
    ):
        observatory.collect(HOSTILE, {HOSTILE: HOSTILE})
        toy.work(dict.fromkeys(("code", "title", "detail", "fix"), HOSTILE))
        toy.work(toy.fail(ValueError(HOSTILE)))
    return session


def test_in_html(session, tmp_path):
    summary = static_summary(
        [session], views=[*record_views(session, 1), *comparison_views([session, session])]
    )
    assert set(Elements(summary).tags) <= {
        "div",
        "p",
        "b",
        "br",
        "span",
        "code",
        "pre",
        "table",
        "tr",
        "td",
        "th",
    }
    assert "&lt;img src=x" in summary and "$\\bad$" not in summary
    page = session.report(tmp_path / "report.html").read_text()
    tags = Elements(page).tags
    assert tags.count("script") == 2 and not {"img", "a"} & set(tags)
    assert "default-src 'none'" in page and page.count("</noscript>") == page.count("</title>") == 1


def test_in_markdown(session):
    tags = Elements(MarkdownIt().render(session_markdown(session))).tags
    assert set(tags) == {"h2", "h3", "p", "code", "pre", "details", "summary"}


def test_in_a_terminal(session):
    out = Console(file=io.StringIO(), width=300)
    terminal.print_session(out, session, everything=True)
    terminal.print_views(out, [*record_views(session, 1), *lens_views(session, "toy")])
    for shown in (out.file.getvalue(), str(session.tree()), str(session.findings[-1]), repr(session.view())):
        assert "[bold red]rich[/]" in shown and not re.search("[\x1b\x07\x9b\r\u202e\udcff]", shown)
