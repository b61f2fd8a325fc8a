"""What people call COCO's categories. The words are in `relations/wording.toml`."""

import tomllib

from nmtree.data.names import WORDING

WORDS = tomllib.loads(WORDING.read_text())


def synonyms(category: str) -> list[str]:
    """With the category's own name first."""
    return [category, *WORDS["synonyms"].get(category, ())]


def plural(noun: str) -> str:
    if noun in WORDS["unchanged_plurals"]:
        return noun
    if irregular := WORDS["irregular_plurals"].get(noun):
        return irregular
    if noun.endswith("man"):
        return noun.removesuffix("man") + "men"
    if noun.endswith(("s", "sh", "ch")):
        return noun + "es"
    return noun[:-1] + "ies" if noun.endswith("y") and noun[-2] not in "aeou" else noun + "s"


def caption(thing: str) -> str:
    """Image-text models learned from captions, and read a word in one more surely than alone."""
    return f"a photo of a {thing}"
