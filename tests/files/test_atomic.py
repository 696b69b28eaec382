"""Files that appear whole or not at all."""

import os

import pytest

from ranon.files.atomic import write_atomically


def test_a_name_may_be_as_long_as_the_file_system_allows(tmp_path):
    path = tmp_path / ("n" * os.pathconf(tmp_path, "PC_NAME_MAX"))
    write_atomically(path, "whole")
    assert path.read_text() == "whole"


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    (folder := tmp_path / "out").mkdir()
    write_atomically(folder / "report", "old")
    with pytest.raises(UnicodeEncodeError):
        write_atomically(folder / "report", "\ud800")
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"report": "old"}
