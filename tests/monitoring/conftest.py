import json

import pytest

from tests.support.sensors import orin_tree


@pytest.fixture
def orin(tmp_path):
    """A folder for --sysroot."""
    return orin_tree(tmp_path / "orin")


@pytest.fixture
def write_inventory(ranon_home):
    def write(boards):
        ranon_home.mkdir(exist_ok=True)
        (ranon_home / "inventory.yaml").write_text(json.dumps({"boards": boards}, default=str))

    return write
