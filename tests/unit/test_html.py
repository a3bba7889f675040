"""What is seen of a page. A real browser is the judge of the cases."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayestream.formats.mail.html import rendered

STYLES = [
    "display:none",
    "DISPLAY : None !important; display: block",
    "display:/**/none",
    "visibility:hidden",
    "opacity:0",
    "opacity:.01",
    "font-size:0",
    "font-size:1px",
    "font-size:.05em",
    "font:bold 0/0 a",
    "color:#fff",
    "color:#FEFEFE",
    "color:white",
    "color:rgb(255, 255, 255)",
    "color:rgba(0,0,0,0)",
    "color:hsl(0 0% 100%)",
    "color:transparent",
    "color:navy;background:#000080",
    "max-height:0;overflow:hidden",
    "width:1px;height:1px;overflow:hidden",
    "position:absolute;left:-9999px",
    "text-indent:-9999px",
    "transform:scale(0)",
]
# In each, "seen" is seen and "unseen" is not.
PAGES = [
    *(f'<div style="{style}">unseen</div>seen' for style in STYLES),
    "<p hidden>unseen<p>seen",
    "<p hidden>unseen<div>seen</div>",
    "<ul><li hidden>unseen<ul><li>unseen</ul><li>seen</ul>",
    "<div hidden><div>unseen</div>unseen</span></div>seen",
    "<table><td><span hidden>unseen<td>seen</table>",
    "<table hidden>seen<tr><td>unseen</table>",
    "<td hidden>seen",
    "<p><font color=ffffff>unseen<p>unseen</font> seen",
    "<b hidden>unseen<div>unseen</b>seen</div>",
    "se<span style='display:none'>unseen</span>en",
    "se<!-- unseen -->e<x></x>&#110;",
    "<title>unseen</title><template>unseen</template><script>'<p>unseen'</script>seen",
    "seen<html><head></head><body></body></html>",
    "<body bgcolor=black>unseen <font color=white>seen</font>",
    "<table><tr><td bgcolor='#336699'><a href=# style='color:#fff'>seen</a></table>",
    "<font color=white>unseen <a href=#>seen</a></font>",
    "<div style='font-size:0'>unseen<div style='font-size:14px'>seen</div></div>",
    "<div style='visibility:hidden'>unseen <b style='visibility:visible'>seen</b></div>",
    "<div style='height:0'>seen</div>",
    "<div style='background:#eee;font:400 1em a;margin-left:-10px;opacity:.8'>seen</div>",
    "<style>.a, #b {display:none}</style><p class='x a'>unseen<p id=b>unseen<p class=b>seen",
    "<p class=a>unseen<p>seen<style><!-- /* { */ p.a {color:#fff} --></style>",
    "<style>.a b {display:none}</style><p class=a><b>unseen</b><p><b>seen</b>",
    "<style>#a {display:block} .a {display:none}</style><p class=a>unseen<p class=a id=a>seen",
    "<style>p {display:none} b {display:none!important}</style>"
    "<p style='display:block'>seen<b style='display:inline'>unseen",
    "<style>@media print {p {display:none}} @media screen {b {display:none}} p:hover {opacity:0}</style>"
    "<p>seen<b>unseen",
    "<style>@media (max-width:600px) {p {display:none}} * {color:white} p {color:red}</style><p>seen</p><b>unseen",
    "<div>" * 300 + "<p hidden>unseen</p>seen",
]


def text_of(page):
    return "".join(rendered(page.encode()).text).strip()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page[:60])
def test_only_what_is_seen_is_read(page):
    assert text_of(page) == "seen"


@pytest.mark.long
def test_a_browser_agrees(browser):
    """Each word that is seen changes the picture when it is spelled otherwise."""
    page = browser.new_page(viewport={"width": 800, "height": 200}, java_script_enabled=False)

    def picture(markup):
        page.set_content(f"<!doctype html>{markup}")
        return page.screenshot()

    # These leave a trace that no one can read.
    faint = ("opacity:.01", "font-size:1px", ".05em", "#FEFEFE")
    for markup in (own for own in PAGES if not any(style in own for style in faint)):
        shown = picture(markup)
        assert picture(markup.replace("unseen", "neesnu")) == shown, markup
        assert picture(re.sub(r"(?<![a-z.])se(?=e|<)", "es", markup)) != shown, markup


@pytest.mark.parametrize(
    "padding", ["<div>", "<b></b>", "<font size=2>", "<table><tr><td>", "<!-- x -->", "<style>.x{color:red}</style>"]
)
def test_no_amount_of_markup_changes_what_is_seen(padding):
    assert text_of("<style>.a{display:none}</style>" + padding * 100_000 + "<p class=a>unseen</p>seen") == "seen"


def test_alt_text_links_and_hidden_letters():
    page = rendered(
        b"<a href='https://a.example/x?a&amp;b'><img src=cid:1 alt='win big'></a>now<i hidden>ab&nbsp;<a href=http://b>c"
    )
    assert ("".join(page.text), page.links, page.hidden_letters) == ("win big now", " ://a.example/x?a&b", 3)


SPLINTERS = [
    *"<>/'\"={}:;,.#!-*()@ ",
    "<style>",
    "</style>",
    "<p",
    "<b",
    "<td",
    "<table",
    " style=",
    " class=",
    "color:",
    "rgb(",
    "font:",
    "1",
    "é",
]


@given(st.lists(st.sampled_from(SPLINTERS), max_size=60).map("".join))
def test_any_markup_is_read_and_leaves_nothing_behind(markup):
    assert len(text_of(markup)) <= len(markup)
    assert text_of("<p class=a>seen") == "seen"
