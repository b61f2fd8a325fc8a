import zipfile

import numpy as np
import pytest
import spacy
from hypothesis import given
from hypothesis import strategies as st

from nmtree import InputError, language
from nmtree.data import glove
from nmtree.language import triplet_roles
from nmtree.stored import noun_phrases

WORDS = (
    "the a man woman left of and , . ! ? on red car is that no holding 2nd ' s - \U0001f600".split()
)


def tree_of(text):
    return next(language.parse([text]))


def assert_is_tree(tree):
    assert list(tree.parents).count(-1) == 1
    for node in range(len(tree.words)):
        for _ in tree.words:
            node = tree.parents[node] if node >= 0 else node
        assert node == -1
    assert len(triplet_roles(tree)) == len(noun_phrases(tree)) == len(tree.words)


@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=25))
def test_no_content_word_is_lost(words):
    tree = tree_of(" ".join(words))
    assert_is_tree(tree)
    for word in ("woman", "left", "red", "car", "no", "holding"):
        assert " ".join(tree.words).count(word) == words.count(word)


@given(st.text(min_size=1, max_size=40).filter(str.strip))
def test_any_text_gives_one_tree(text):
    assert_is_tree(tree_of(text))


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("The LADY\u2019S \u201cred\u201d Caf\u00e9 cup \U0001f600!", "the lady's red cafe cup"),
        ("lady ' s t - shirt", "lady's t-shirt"),
        ("  the\tman\n", "the man"),
    ],
)
def test_spellings_give_the_same_tree(text, plain):
    assert tree_of(text) == tree_of(plain)


def test_pruning_and_joining():
    assert tree_of("the").words == ["the"]
    assert tree_of("this one").words == ["one"]
    assert tree_of("A man. He holds the kite.").words == ["man", "he", "holds", "kite"]
    assert tree_of("the man left of the man").words.count("man") == 2


def test_phrases_and_triplets():
    assert [p for p in noun_phrases(tree_of("the man next to the red car")) if p] == [
        "man",
        "red car",
    ]
    assert triplet_roles(tree_of("a black cat under the table")) == [0, 0, 1, 2]


@pytest.mark.parametrize(("text", "cause"), [(" ", "empty"), (None, "text"), ("a " * 401, "limit")])
def test_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        tree_of(text)


def test_a_missing_spacy_model_is_named_with_its_command(monkeypatch):
    monkeypatch.setattr(spacy, "load", lambda *_, **__: spacy.util.load_model("absent_model"))
    with pytest.raises(InputError, match="python -m spacy download en_core_web_md"):
        language.pipeline.__wrapped__()


@pytest.mark.parametrize("header", ["", "3 2\n"])
@pytest.mark.parametrize("zipped", [False, True])
def test_glove(tmp_path, header, zipped):
    path = tmp_path / "vectors.txt"
    path.write_text(f"{header}cat\u00a0x 9 9\ncat 1 2\r\ndog 3 4\n", "utf-8")
    if zipped:
        with zipfile.ZipFile(tmp_path / "vectors.zip", "w") as archive:
            archive.write(path, "vectors.txt")
        path = tmp_path / "vectors.zip"
    found = glove.read(path, ["dog", "emu", "cat"])
    np.testing.assert_array_equal(found, [[3, 4], [0, 0], [1, 2]])


def test_word_vectors_tell_words_apart():
    if language.spacy_vector_source() != language.SPACY_VECTORS:
        pytest.skip(f"needs {language.SPACY_VECTORS}")
    vectors = language.spacy_vectors("cat dog above below first second third left right".split())
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    assert np.triu(unit @ unit.T, 1).max() < 0.97
