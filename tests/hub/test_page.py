"""The hub's front page."""

import json
from urllib.request import urlopen

from samebits.hub.client import Repository


def page(hub):
    with urlopen(hub.url) as response:
        return response.read().decode()


def test_it_lists_versions_and_only_the_claims_that_are_proved(hub, publish):
    Repository(hub.url, "acme/empty").create("v1")
    assert "Nothing has been published" in page(hub)
    publish("on-top")
    text = page(hub)
    assert "<h2>acme/my-op, version 1</h2>" in text
    assert "<h2>acme/on-top, version 1</h2>" in text
    assert "<td>cpu</td><td>bitwise</td><td>out, a.grad, b.grad, c.grad</td>" in text
    assert "portable" not in text


def test_an_authors_text_stays_text_and_a_broken_file_hides_nothing(project, hub, publish):
    publish()
    record = json.loads(next(project.op.glob("evidence/records/*")).read_text())
    record["references"]["my_op"]["name"] = "<script>a & b</script>"
    files = {
        "evidence/records/odd.json": json.dumps(record).encode(),
        "evidence/records/broken.json": b"\xff{",
        "build/<img>/metadata.json": b"[]",
    }
    Repository(hub.url, "acme/my-op").commit("v1", None, "Odd", files)
    text = page(hub)
    assert ("<script>" in text, "<img>" in text) == (False, False)
    assert "<td>&lt;script&gt;a &amp; b&lt;/script&gt;</td>" in text
