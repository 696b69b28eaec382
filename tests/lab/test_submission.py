"""What travels through the shared folder, and what a worker refuses to take from it."""

import pytest

from ranon.lab.suite_file import SuiteSource
from ranon.lab.temporal.ledger import Entry, Ledger, Opening
from ranon.lab.temporal.shelf import Shelf
from ranon.lab.temporal.submission import Parcel, pack, unpack
from ranon.records.errors import LabError, UsageError
from ranon.records.suite import Cell, Suite
from ranon.stages.model import inspect_model
from tests.support.models import conv_net


@pytest.fixture
def shelf(tmp_path):
    (tmp_path / "shared").mkdir()
    return Shelf(tmp_path / "shared")


@pytest.fixture
def row(write_suite, shelf, tmp_path):
    conv_net(tmp_path / "big.onnx", save_as_external_data=True, location="big.data", size_threshold=0)
    (tmp_path / "images" / "cats").mkdir(parents=True)
    (tmp_path / "images" / "cats" / "1.png").write_bytes(b"cat")
    path = write_suite(
        "models: big.onnx\ninputs: images\nshape: image=1x3x32x32\nduration: 2s\nplugin: a.onnx"
    )
    (packed,) = pack(SuiteSource(path).plan().tasks, shelf)
    return type(packed).model_validate_json(packed.model_dump_json())


def test_weights_folders_and_options_arrive(row, shelf, tmp_path, ranon_home):
    assert str(tmp_path) not in row.model_dump_json()
    request = unpack(row, shelf, allow_code=True)
    assert request.model.is_relative_to(ranon_home)
    assert inspect_model(request.model) == inspect_model(tmp_path / "big.onnx")
    assert (request.inputs / "cats" / "1.png").read_bytes() == b"cat"
    assert (request.shapes, request.duration, len(request.plugins)) == ({"image": (1, 3, 32, 32)}, 2, 1)


def test_plugins_need_the_owners_leave(row, shelf):
    with pytest.raises(UsageError, match="--allow-code"):
        unpack(row, shelf, allow_code=False)


@pytest.mark.parametrize("key", ["expected", "setup", "python", "address"])
def test_a_worker_takes_no_path_or_board_option(row, shelf, tmp_path, key):
    row.options[key] = str(tmp_path / "b.onnx")
    with pytest.raises(UsageError, match=key):
        unpack(row, shelf, allow_code=True)


def test_no_name_leads_out_of_the_cache(row, shelf, tmp_path):
    for tree, name in (
        (shelf.put_tree({"../x": tmp_path / "a.onnx"}), "x"),
        (row.files["model"][0].tree, "../x"),
        ("..", "x"),
    ):
        row.files["model"] = [Parcel(tree=tree, name=name)]
        with pytest.raises(UsageError, match="outside"):
            unpack(row, shelf, allow_code=True)


def test_a_damaged_file_is_noticed_and_submitting_again_mends_it(row, shelf, tmp_path):
    next(path for path in shelf.root.glob("blobs/*/*") if path.read_bytes() == b"cat").write_bytes(b"dog")
    with pytest.raises(LabError, match="does not match its hash"):
        unpack(row, shelf, allow_code=True)
    pack(SuiteSource(tmp_path / "nightly.yaml").plan().tasks, shelf)
    assert (unpack(row, shelf, allow_code=True).inputs / "cats" / "1.png").read_bytes() == b"cat"


def test_late_news_of_an_old_attempt_undoes_nothing(shelf):
    cell, ledger = Cell(index=0, model="m", target="b"), Ledger(shelf, "abc")
    suite = Suite(id="abc", name="n", file="f", created="", cells=[cell])
    ledger.open(Opening(suite=suite, submission="", targets={}, hosts={}))
    ledger.note(Entry(cell=cell.model_copy(update={"attempt": 10, "state": "passed"})))
    ledger.note(Entry(cell=cell.model_copy(update={"attempt": 9})))
    assert (ledger.suite().cells[0].state, ledger.progress()) == ("passed", (1, 1))
