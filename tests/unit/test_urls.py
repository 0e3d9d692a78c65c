"""A URL has one spelling, and none leads out of its store."""

import contextlib
import posixpath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrm_bs import urls
from samrm_bs.errors import SamError

tails = st.lists(st.sampled_from(["..", ".", "/", "//", "a", "%2e", "%2F", "?x", "#", " ", "\n", "store"])).map("".join)


@pytest.mark.parametrize(
    ("typed", "source"),
    [
        ("root://Host:1094/store//a/./b", "root://host//store/a/b"),
        ("xroot://host:2000//store/a%20b", "root://host:2000//store/a%20b"),
        ("davs://host:443/store/a%20b", "https://host/store/a b"),
        ("s3://bucket/a%20b?c#d+e", "s3://bucket/a%20b?c#d+e"),
        ("s3://bucket/store/", "s3://bucket/store"),
        ("http://[::1]:8080/x/../y", "http://[::1]:8080/y"),
    ],
)
def test_spellings(typed, source):
    assert urls.canonical(typed) == source


@given(st.sampled_from(["root://h//store", "https://h/store", "root://h//", "https://h/", "s3://b/store"]), tails)
def test_what_is_below_a_root_stays_there(root, tail):
    sources = [root + tail]
    with contextlib.suppress(SamError):
        sources.append(urls.canonical(root + tail))
    for source in sources:
        if urls.is_below(source, root):
            server, path = urls.split(source)
            assert server == urls.split(root)[0]
            assert posixpath.normpath(path) == path and path.startswith(urls.split(root)[1].rstrip("/") + "/")


@given(st.text())
def test_any_text_is_a_url_or_is_refused(text):
    with contextlib.suppress(SamError):
        assert urls.is_url(urls.canonical(f"https://{text}"))


@given(tails.filter(lambda tail: tail and not tail.endswith("/")))
def test_an_s3_key_is_kept_or_refused_but_never_tidied_into_another(key):
    with contextlib.suppress(SamError):
        assert urls.canonical(f"s3://bucket/{key}") == f"s3://bucket/{key}"
