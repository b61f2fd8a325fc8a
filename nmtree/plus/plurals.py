"""Whether an expression means several regions, and the signs that a region is among them."""

from itertools import pairwise

import numpy as np

from nmtree.data.nouns import plural, synonyms
from nmtree.plus.grammar import PLACING
from nmtree.plus.kin import KIN, kin_signs
from nmtree.plus.nouns import EVERYONE, is_plural
from nmtree.plus.queries import named_categories, says_where
from nmtree.plus.signs import LEAST_MEMBER, Attempt, Member, log_odds
from nmtree.plus.sources.detection import IsIt
from nmtree.plus.words import ALL, COLOURS

_MOST_CLOSE_UPS = 12  # for a plural


def is_several(attempt: Attempt, count: int | None) -> bool:
    node, own = attempt.trace.nodes[attempt.root], attempt.own_words()
    name = " ".join(attempt.tree.words[: attempt.root + 1][-2:])  # "wine glasses"
    before = attempt.tree.words[: attempt.root + 1]
    # In "all brown dog", "all" is said of the colour.
    quantifiers = {w for w, then in pairwise(before) if w != "all" or then not in COLOURS}
    says_so = is_plural(node.word, node.tag) or is_plural(name, "") or ALL & set(own) & quantifiers
    return bool(count or says_so) and own.get("of") != PLACING  # "the largest of the cups"


def members(attempt: Attempt, count: int | None) -> list[Member]:
    head = attempt.tree.words[attempt.root]
    category = named_categories(attempt.tree)[attempt.root] or ""
    said = " ".join(word for word in attempt.tree.words if word not in ALL)
    names = synonyms(category)
    is_whole = said in (*names, *map(plural, names), *EVERYONE, *KIN)  # nothing narrows it
    scores = np.log(np.array(attempt.trace.scores[: attempt.choices]) + 1e-300)
    shares, kinds = np.array(attempt.trace.nodes[attempt.root].members), attempt.kinds()
    is_it, has_place = attempt.looks.evidence(IsIt.name, attempt.root), says_where(attempt.tree)
    order = np.argsort(-scores, kind="stable")
    # A number with a place takes the first so many, however far from that place the last is.
    possible = kinds if is_whole or (count and has_place) else shares
    order = order[(possible[order] > LEAST_MEMBER) | (order == order[0])]
    found = []
    for place, region in enumerate(order[:count].tolist()):
        behind = max(scores[region] - scores.max(), -12)
        values = {
            "kind": log_odds(kinds[region]),
            "is_it": is_it[region],
            "is_best": place == 0,
            "is_whole": is_whole,
            "detected": not attempt.given,
            "detected_kind": 0 if attempt.given else log_odds(kinds[region]),
            "member": 0 if is_whole else log_odds(shares[region]),
            "behind": 0 if is_whole else behind,
            "behind_in_place": behind if has_place else 0,
        }
        has_kin = head in KIN and attempt.looks.can_see and place < _MOST_CLOSE_UPS
        kin = kin_signs(attempt.looks, region, KIN[head]) if has_kin else None
        found.append(Member(region, values, kin))
    return found
