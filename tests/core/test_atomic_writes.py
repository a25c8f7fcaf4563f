from pathlib import Path

import pytest

from lfno import InputError, files


@pytest.mark.parametrize("links", [True, False])
def test_of_two_writers_that_must_not_overwrite_the_second_is_refused(tmp_path, monkeypatch, links):
    def unsupported(path, target):
        raise PermissionError

    if not links:
        monkeypatch.setattr(Path, "hardlink_to", unsupported)
    path = tmp_path / "result"
    with pytest.raises(InputError, match="exists already"):  # noqa: SIM117
        with files.atomic_write(path, overwrite=False) as slow:
            slow.write(b"slow")
            with files.atomic_write(path, overwrite=False) as quick:
                quick.write(b"quick")
    assert path.read_bytes() == b"quick" and list(tmp_path.iterdir()) == [path]


def test_a_write_waits_for_a_reader_as_windows_needs(tmp_path, monkeypatch):
    readers, replace = ["one", "another"], Path.replace

    def as_on_windows(partial, path):
        if readers:
            raise PermissionError(readers.pop())
        replace(partial, path)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(files, "_WAIT_FOR_READERS", 10)
    files.write_bytes(tmp_path / "file", b"new")
    assert (tmp_path / "file").read_bytes() == b"new"
