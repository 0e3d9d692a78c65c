import contextlib
import csv
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrm_bs import checksums
from samrm_bs.errors import SamError
from samrm_bs.jobspec.listing import file_rows

CLEAN = [("/t/a b", 1234, "V1", 7, "adler32:000000ff"), ("/t/c,d", 5, "V2", 8, None)]


def rows(content, name="files.csv"):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(os.fsencode(content))
        return list(file_rows(f"{folder}/{name}"))


@pytest.mark.parametrize(
    "content",
    [
        'path,size,volume,position,checksum\n/t/a b,1234,V1,7,adler32:ff\n"/t/c,d",5,V2,8,\n',
        "\ufeffPath;SIZE;Volume;Position;Checksum\r\n/t/a b;1.234;V1;7;ADLER32:FF\r\n/t/c,d;5;V2;8\r\n;;;;\r\n",
        "Run 7, Monday\n\nnote\tvolume\tpath\tposition\tsize\tchecksum\nx\tV1\t/t/a b\t7.0\t1,234\tadler32:0xff\n"
        "\ny\tV2\t/t/c,d\t8\t5\t",
        'path, size, volume, position, checksum\r/t/a b , 1234, V1, 7, adler32:ff\r"/t/c,d", 5, V2, 8,',
    ],
)
def test_tables_as_people_save_them(content):
    assert [(row.path, row.size, row.volume, row.position, row.checksum) for row in rows(content)] == CLEAN


def test_a_list_keeps_its_line_numbers_and_starts_at_its_own_folder():
    first, second = rows("\ufeff# inputs\r\n/t/a,b\r\n\r\n  sub/c \r\n", "files.txt")
    assert (first.index_, first.path, second.index_) == (2, "/t/a,b", 4)
    assert second.path.startswith(tempfile.gettempdir()) and second.path.endswith("/sub/c")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("path,size\n/a,big\n", "line 2: 'big' is not a size"),
        ("title\npath,size\n/a,1\n/b,c,1\n", "line 4: more cells than the header"),
        ("path,checksum\n/a,abcd\n", "line 2: 'abcd' is not a checksum"),
        ("path,Path\n", "two columns named 'path'"),
        ('path\n"/a\n/b\n', "line 3"),
        ("path,size\n,1\n", "line 2: the path is empty"),
        ("x" * 200_000, "longer than"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_ambiguous_is_refused_with_its_line(content, cause):
    with pytest.raises(SamError, match=cause):
        rows(content)


@given(st.lists(st.text(st.characters(exclude_characters="\0", codec="utf-8"))), st.sampled_from(",;\t|"))
def test_any_name_survives_a_table(names, delimiter):
    paths = [f"/{name}x" for name in names]
    with tempfile.NamedTemporaryFile("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([["size", "path"], *([1, path] for path in paths)])
        file.flush()
        assert [row.path for row in file_rows(file.name)] == paths


@given(st.sampled_from(["", "path\n", "path,size,position,checksum\n"]), st.text('a1,;"\n\r .:~#\0é') | st.text())
def test_any_text_is_read_or_refused(header, text):
    with contextlib.suppress(SamError):
        assert all(os.path.isabs(row.path) for row in rows(header + text, "files"))


@pytest.mark.parametrize(
    "written", ["adler32:11E60398", "crc32:adaac02e", "MD5:9c677286866aad38f8e9b660f5411814"], ids=lambda text: text[:5]
)
def test_checksums_of_a_known_text(written, tmp_path):
    (tmp_path / "file").write_text("Wikipedia")
    wanted = checksums.normalised(written)
    assert checksums.of_file(tmp_path / "file", wanted.partition(":")[0]) == wanted
