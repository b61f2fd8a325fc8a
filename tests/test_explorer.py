"""The explorer's steps, through its widgets."""

from datetime import datetime

import pytest

import tiny_data
from nmtree import report
from nmtree.checkpoint import Checkpoint
from nmtree.plus import explorer


@pytest.fixture
def page(shapes_study, plus_weights, hub, monkeypatch):
    """A tiny model for photos stands in for the shipped one."""
    monkeypatch.setattr(explorer, "load_checkpoint", lambda _: Checkpoint.load(plus_weights))
    monkeypatch.setattr(explorer.DataConfig, "detector", hub["detector"])
    return report.explore(shapes_study.select(datasets=["nested_shapes"], seeds=1))


def choose(menu, start):
    menu.value = next(value for label, value in menu.options if label.startswith(start))


def upload(page, name, content):
    file = {"name": name, "type": "", "size": 1, "content": content}
    page.upload.value = [file | {"last_modified": datetime.now()}]


def test_every_error_is_counted_and_reached(page, shapes_study):
    choose(page.run, "Chain")
    page.errors.value, page.split.value = True, "test"
    rows = shapes_study.select(["chain"], ["nested_shapes"], 1).predictions()
    errors = rows.query("regions == 'gt' and split == 'test' and not correct").expression.tolist()
    assert page.count.value == f"1 of {len(errors)} errors" and page.text.value == errors[0]
    page.previous.click()
    assert page.text.value == errors[-1]
    page.next.click(), page.next.click()
    assert page.text.value == errors[1]


def test_another_run_keeps_the_example_and_can_stand_beside(page):
    page.example.index = 7
    text = page.text.value
    choose(page.run, "Chain")
    choose(page.beside, "CMN,")
    assert page.text.value == text and page.view.value.count("<svg") == 2


def test_each_flip_button_has_its_node(page):
    choose(page.run, "NMTree,")
    page.text.value = "the square that is left of a circle that is above a square that is red"
    names = [button.description for button in page.nodes.children]
    assert len(set(names)) == len(names) and sum(", is:" in name for name in names) > 1
    page.nodes.children[1].value = True
    after = [button.description for button in page.nodes.children]
    assert [a != b for a, b in zip(names, after, strict=True)] == [
        n == 1 for n in range(len(names))
    ]


def test_a_flip_keeps_the_buttons_and_the_regions_numbers(page, shapes_study):
    choose(page.run, "NMTree,")
    buttons, changes = page.nodes.children, []
    page.nodes.observe(changes.append, "children")  # any change would take the keyboard's focus
    (run,) = shapes_study.select(["nmtree"], ["nested_shapes"], 1).runs()
    inner = [n for n, node in enumerate(run.example(0).trace.nodes) if node.module != "Single"]
    for count, button in enumerate(buttons, 1):
        button.value = True
        assert f"regions: #{run.example(0, inner[:count]).answer}," in page.view.value
    assert len(buttons) == len(inner) > 0 and not changes


def test_the_papers_models_show_their_own_reasoning_and_never_say_found(page):
    choose(page.run, "NMTree,")
    choose(page.beside, "CMN,")
    for text in (page.text.value, "the dog"):
        page.text.value = text
        shown = page.view.value
        assert shown.count("assumes that the thing is there") == 2 and ">Found" not in shown
        assert "Attention over the words" in shown and "Top-down view" not in shown
    page.top_down.value = True
    assert page.view.value.count("Top-down view (ours") == 1


def test_a_photo_goes_to_the_model_for_photos_and_can_come_again(page, tmp_path):
    path = tiny_data.save(tmp_path / "my <b>.png", tiny_data.photo(1))
    for _ in range(2):
        upload(page, path.name, path.read_bytes())
        page.text.value = "the dog"
        assert page.run.value == "shipped" and page.status.value == "On my &lt;b&gt;.png"
        page.example.index = 3
        assert page.photo is None and page.text.value in page.example.label
    page.path.value = f'"{path}"'
    assert page.photo.size == (96, 64)


def test_bad_input_gets_a_plain_message(page):
    upload(page, "notes.txt", b"no photo")
    assert "notes.txt" in page.status.value and "BytesIO" not in page.status.value
    page.text.value = " "
    assert "empty" in page.status.value and not page.view.value


@pytest.fixture
def asked(page, tmp_path):
    path = tiny_data.save(tmp_path / "photos" / "a.png", tiny_data.photo(1))
    upload(page, path.name, path.read_bytes())
    page.text.value = "the dog"
    return page


def test_a_filter_or_a_bad_upload_leaves_the_answer(asked):
    assert asked.errors.disabled and asked.split.disabled
    asked.errors.value = True
    shown = asked.view.value
    upload(asked, "notes.txt", b"no photo")
    assert (asked.run.value, asked.text.value) == ("shipped", "the dog") and asked.photo
    assert "notes.txt" in asked.status.value and asked.view.value == shown and "<svg" in shown


def test_a_path_may_count_from_the_file_browsers_root(asked, tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_SERVER_ROOT", str(tmp_path))
    asked.path.value = "photos/b.png"
    assert str(tmp_path) in asked.status.value and asked.path.value == "photos/b.png"
    asked.path.value = "photos/a.png"
    assert asked.status.value == "On photos/a.png"


def test_a_model_of_shapes_on_a_photo_gets_a_warning(asked):
    choose(asked.run, "NMTree,")
    assert "never seen a photo" in asked.status.value


def test_buttons_count_words_as_the_sentence_does(page):
    choose(page.run, "NMTree,")
    page.text.value = "the blue triangle to the left of a red square"
    names = [button.description.partition(":")[0] for button in page.nodes.children]
    assert names == ["word 4, to", "word 6, left", "word 7, of", "word 10, square"]
