import pytest

from diffbench.cli.known import add_known, read_known
from diffbench.cli.matrix.expectations import Expectations
from diffbench.sdk.errors import BadInput

FILES = [
    ("0123456789AB à revoir", read_known, {"0123456789ab"}),
    ("lse invalid+error", lambda path: Expectations(path, "t").of("lse"), ["invalid", "error"]),
]


@pytest.mark.parametrize(("line", "read", "meaning"), FILES, ids=["known", "evals"])
def test_a_list_saved_on_windows_is_read_or_its_encoding_named(tmp_path, line, read, meaning):
    path, text = tmp_path / "list.txt", f"{line}\r\n# déjà vu\r\n"
    for encoding in ("utf-8", "utf-8-sig", "cp1252"):
        path.write_bytes(text.encode(encoding))
        assert read(path) == meaning
    # PowerShell's > and >>.
    for content in (text.encode("utf-16"), b"# remark\n" + "gmm\r\n".encode("utf-16-le")):
        path.write_bytes(content)
        with pytest.raises(BadInput, match="UTF-16"):
            read(path)


def test_an_id_is_added_on_a_line_of_its_own(tmp_path):
    path = tmp_path / "known.txt"
    path.write_bytes(b"\xef\xbb\xbf0123456789ab\r\n# no final newline")
    assert add_known(path, {"0123456789ab": "", "f" * 12: "a\u2028title"}) == 1
    assert read_known(path) == {"0123456789ab", "f" * 12}
