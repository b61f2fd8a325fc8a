"""Whether a person is the man, woman, boy or girl that an expression calls them."""

import numpy as np

from nmtree.data.nouns import caption, plural
from nmtree.plus.looks import Looks
from nmtree.plus.signs import Attempt, Values
from nmtree.plus.sources.close_up import CloseUp

_MOST_RIVALS = 3  # that get a close-up, where the answer to "the child" seems to be none
_PEOPLE = ("man", "woman", "boy", "girl")
_FEMALE = ("woman", "girl")  # people use either word for a young woman
_CHILDREN = ("boy", "girl")
_NAMES_OF_PEOPLE = {
    ("man",): ("man", "guy", "dude", "gentleman"),
    ("woman",): ("woman", "lady"),
    ("boy",): ("boy",),
    ("girl",): ("girl",),
    _CHILDREN: ("child", "kid", "toddler", "baby"),
}
# From a word, singular or plural, to those of `_PEOPLE` that it covers.
KIN = {
    form: kinds
    for kinds, names in _NAMES_OF_PEOPLE.items()
    for name in names
    for form in (name, plural(name))
}


def _lead(looks: Looks, views: np.ndarray, kinds: tuple[str, ...]) -> float:
    girl = "little girl" if kinds == _CHILDREN else "girl"  # a young woman is no child
    names = (girl if name == "girl" else name for name in _PEOPLE)
    cosines = looks.cosines(views, [caption(name) for name in names])
    is_covered = np.isin(_PEOPLE, kinds)
    return cosines[is_covered].max() - cosines[~is_covered].max()


def kin_signs(looks: Looks, region: int, kinds: tuple[str, ...]) -> Values:
    """That a person is one of these kinds, and not rather another of `_PEOPLE`."""
    return {
        "lead": _lead(looks, looks.views[region], kinds),
        "close_lead": _lead(looks, looks.close_up(region), kinds),
    }


def doubtful_kin(attempt: Attempt) -> dict[int, Values]:
    """A new crop is taken only where the first look says that "the child" is no child."""
    head, index, looks = attempt.tree.words[attempt.root], attempt.trace.index, attempt.looks
    names = looks.scene.regions.categories[: attempt.choices]
    if not looks.can_see or head not in KIN or names[index] != "person":
        return {}
    kinds = _FEMALE if set(KIN[head]) <= set(_FEMALE) else KIN[head]
    people = (region for region, name in enumerate(names) if name == "person")
    leads = {region: _lead(looks, looks.views[region], kinds) for region in people}
    is_settled = leads.pop(index) >= 0 and not looks.evidence(CloseUp.name, attempt.root)[index]
    if is_settled or (own := kin_signs(looks, index, kinds))["close_lead"] >= 0:
        return {}
    rivals = sorted(leads, key=lambda region: -leads[region])[:_MOST_RIVALS]
    return {index: own} | {region: kin_signs(looks, region, kinds) for region in rivals}
