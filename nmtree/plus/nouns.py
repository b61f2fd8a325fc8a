"""Which category a noun names, and whether it names several things."""

from nmtree.data.nouns import NAMES, UNCHANGED, plural

_PAIRS = {"glasses", "sunglasses", "pants", "jeans", "shorts"}
# From a name, singular or plural, to its category.
CATEGORY_OF = {
    form: category
    for category, names in NAMES.items()
    for name in names
    for form in (name, plural(name))
}
EVERYONE = ("everyone", "everybody")
CATEGORY_OF |= dict.fromkeys(EVERYONE, "person")


def is_plural(noun: str, tag: str) -> bool:
    """By its tag, but for the categories' names: "skis" are one object, and "bus" is no plural."""
    if noun in CATEGORY_OF:
        return noun == "people" or noun not in NAMES[CATEGORY_OF[noun]]
    return tag in ("NNS", "NNPS") and noun not in _PAIRS


def may_be_plural(noun: str, tag: str) -> bool:
    return noun in UNCHANGED or is_plural(noun, tag)
