"""What no S3 server here can show: Amazon's listings and Intelligent-Tiering, as its API's reference gives them."""

import asyncio
import base64
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samrm_bs import checksums
from samrm_bs.config import load_config
from samrm_bs.errors import SamError
from samrm_bs.stores.base import Request
from samrm_bs.stores.s3 import S3Store, checksum_in
from samrm_bs.stores.s3_client import S3Client, S3Refusal, S3Settings

MD5, THEN = "0123456789abcdef" * 2, datetime(2020, 1, 1, tzinfo=UTC)


def answering(monkeypatch, stream=False, **operations):
    monkeypatch.setattr(S3Client, "call", lambda _, operation, Bucket, **asked: operations[operation](**asked))
    return S3Store(S3Settings(kind="s3", root="s3://b/", endpoint="http://127.0.0.1:1", stream=stream))


def pages_of(entries):
    def page(Prefix, StartAfter, **_):
        rest = [entry for entry in entries if entry["Key"].startswith(Prefix) and entry["Key"] > StartAfter]
        return {"Contents": rest[:1000], "IsTruncated": len(rest) > 1000}

    return page


@pytest.mark.parametrize(("step", "listings", "heads"), [(1, 21, 0), (10, 21, 0), (100, 4, 199)])
def test_keys_are_listed_where_they_are_dense(monkeypatch, step, listings, heads):
    entries = [{"Key": f"k{n:05}", "Size": n} for n in range(20_000)]
    store = answering(
        monkeypatch, list_objects_v2=pages_of(entries), head_object=lambda Key: {"ContentLength": int(Key[1:])}
    )
    found = asyncio.run(store.inspect([f"s3://b/{entry['Key']}" for entry in entries[::step]]))
    assert {source: facts.size for source, facts in found.items()} == {
        f"s3://b/k{n:05}": n for n in range(0, 20_000, step)
    }
    assert store.counters()["listings"] <= listings and store.counters()["heads"] <= heads


def test_a_listing_that_tells_of_restores_spares_the_heads(monkeypatch):
    entries = [{"Key": f"k{n:02}", "Size": 1, "StorageClass": "GLACIER"} for n in range(20)]
    entries[0]["RestoreStatus"] = {"IsRestoreInProgress": True}
    entries[1]["RestoreStatus"] = {"IsRestoreInProgress": False, "RestoreExpiryDate": THEN}
    store = answering(monkeypatch, list_objects_v2=pages_of(entries))
    sources = [f"s3://b/{entry['Key']}" for entry in entries]
    assert asyncio.run(store.online(sources)) == {source: source == sources[1] for source in sources}


def test_intelligent_tiering_is_restored_with_no_days_and_one_that_is_under_way_is_awaited(monkeypatch):
    tiered = {"ContentLength": 1, "StorageClass": "INTELLIGENT_TIERING"}
    archived = tiered | {"ArchiveStatus": "DEEP_ARCHIVE_ACCESS"}
    heads, restores = [tiered, archived | {"Restore": 'ongoing-request="true"'}, archived], []

    def restore(Key, RestoreRequest):
        restores.append(RestoreRequest)
        raise S3Refusal("RestoreAlreadyInProgress", "409")

    store = answering(monkeypatch, head_object=lambda Key: heads.pop(), restore_object=restore)
    asyncio.run(store.recall(Request("s3://b/k", "copy", None, 0)))
    assert (heads, restores) == ([], [{"GlacierJobParameters": {"Tier": "Bulk"}}])


@pytest.mark.parametrize("stream", [False, True])
def test_a_restored_copy_is_prolonged_only_for_jobs_that_stream_it(monkeypatch, stream):
    head = {"ContentLength": 1, "StorageClass": "GLACIER", "Restore": 'ongoing-request="false", expiry-date="soon"'}
    days = []

    def restore(Key, RestoreRequest):
        days.append(RestoreRequest["Days"])

    store = answering(monkeypatch, stream, head_object=lambda Key: head, restore_object=restore)
    asyncio.run(store.recall(Request("s3://b/k", None, None, 0)))
    assert days == [2] * stream


@pytest.mark.parametrize(
    ("headers", "checksum"),
    [
        ({"ETag": f'"{MD5}"'}, f"md5:{MD5}"),
        ({"ETag": f'"{MD5}"', "x-amz-checksum-crc32": "AAECAw=="}, "crc32:00010203"),
        ({"ETag": f'"{MD5}-2"', "x-amz-checksum-crc32": "AAECAw==-2"}, None),
        ({"x-amz-checksum-crc32": "AAECAw==", "x-amz-checksum-type": "COMPOSITE"}, None),
        ({"ETag": f'"{MD5}"', "x-amz-server-side-encryption": "aws:kms"}, None),
    ],
)
def test_only_a_checksum_of_the_whole_content_is_used(headers, checksum):
    assert checksum_in(headers, etag_is_md5=True) == checksum


@settings(derandomize=True)
@given(
    st.dictionaries(
        st.sampled_from(["ETag", "x-amz-checksum-crc32", "x-amz-checksum-sha1", "x-amz-checksum-sha256"]),
        st.text() | st.binary(max_size=33).map(lambda digest: base64.b64encode(digest).decode()),
    )
)
def test_any_headers_give_a_checksum_or_none(headers):
    found = checksum_in(headers, etag_is_md5=True)
    assert found is None or checksums.normalised(found) == found


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("", "endpoint, or for Amazon's own the region"),
        ('endpoint = "127.0.0.1:9000"', "endpoint must be a URL"),
        ('endpoint = "http://me:secret@127.0.0.1"', "has a user or a query"),
        ('region = "a/b"', "region"),
        ('region = "x"\ntoken_file = "t"', "takes a credentials_file"),
        ('region = "x"\npriorities = { online = 3 }', "Bulk, Standard, Expedited"),
    ],
)
def test_a_wrong_section_is_refused(tmp_path, keys, words):
    (tmp_path / "s.toml").write_text(f'[stores.s]\nkind = "s3"\nroot = "s3://b"\n{keys}')
    with pytest.raises(SamError, match=words) as refusal:
        load_config(str(tmp_path / "s.toml"))
    assert "secret" not in str(refusal.value)
