"""What a tree of phrases asks for, and the texts that its phrases are looked for by in a photo."""

from functools import cached_property

from nmtree.language import Tree
from nmtree.plus import grammar, words
from nmtree.plus.grammar import LINK_HEADS, NEGATION, NOUN_HEADS
from nmtree.plus.nouns import CATEGORY_OF, EVERYONE, how_many, is_plural
from nmtree.plus.words import ALL, COLOURS, listed_kind


class PhraseTree(Tree):
    """A noun or a link is known by the node of its head."""

    @property
    def root(self) -> int:
        return self.parents.index(-1)

    def children(self, head: int, *labels: str) -> list[int]:
        below = (node for node, parent in enumerate(self.parents) if parent == head)
        return [node for node in below if self.dependencies[node] in labels]

    def own_words(self, head: int) -> list[int]:
        leaves = grammar.DESCRIBING, grammar.PLACING, grammar.COUNTING, NEGATION
        return sorted([head, *self.children(head, *leaves)])

    def _name(self, noun: int) -> list[int]:
        """The words that name the thing: of "second teddy bear", the last two."""
        if listed_kind(self.words[noun]) and self.words[noun] not in words.THINGS_TOO:
            return []  # "left", with the noun left out
        return [noun, *self.children(noun, grammar.DESCRIBING)]

    def _described_name(self, noun: int) -> list[int]:
        attributes = [n for link in self.children(noun, "amod") for n in self.own_words(link)]
        return self._name(noun) + attributes

    def _denies(self, node: int) -> bool:
        return self.dependencies[node].startswith(NEGATION)

    def _text(self, nodes: list[int]) -> str:
        """Without negation, which the tree applies to the result."""
        said = (
            self.words[n]
            for n in sorted({*nodes})
            if not self._denies(n) or self.words[n] == "without"
        )
        said = (
            "with" if w == "without" else w
            for w in said
            if w != "'s" and listed_kind(w) != "HELPER"
        )
        return " ".join(said)

    def is_negated(self, link: int) -> bool:
        return sum(map(self._denies, self.own_words(link))) % 2 == 1

    def is_spatial(self, link: int) -> bool:
        own = {self.words[node] for node in self.own_words(link)}
        kinds = {*map(listed_kind, own)}
        has_a_place = "PLACE" in kinds or own & grammar.SPATIAL
        return bool(has_a_place and (self.children(link, "pobj") or None not in kinds))

    def links_above(self, noun: int) -> list[int]:
        return [node for node in self.ancestors(noun) if node not in self.named]

    def is_landmark(self, noun: int) -> bool:
        """Whether only spatial links lead to it: "the cup next to the piano" has one."""
        is_placed = all(map(self.is_spatial, self.links_above(noun)))
        return self.dependencies[noun] == "pobj" and is_placed

    @cached_property
    def queries(self) -> list[str]:
        """A text for each node that heads a phrase about looks, or ""; and last, the whole's.

        A link has its noun with it: "man wearing white". An image-text model cannot judge a place.
        """
        found = []
        for node, label in enumerate(self.dependencies):
            nodes = self._name(node) if label in NOUN_HEADS else []
            if label in LINK_HEADS and not self.is_spatial(node):
                nodes = self._name(self.parents[node]) + self.own_words(node)
                for noun in self.children(node, "pobj"):
                    nodes += self._described_name(noun)
            found.append(self._text(nodes))
        return [*found, self._text(self._looks(self.root))]

    def _looks(self, noun: int) -> list[int]:
        """All words on a noun's looks: neither places nor negations."""
        nodes, below = self._name(noun), self.children(noun, "appos")
        for link in self.children(noun, *LINK_HEADS):
            if not (self.is_spatial(link) or self.is_negated(link)):
                below += self.children(link, "pobj")
                nodes += self.own_words(link)
        return nodes + [node for each in below for node in self._looks(each)]

    @cached_property
    def named(self) -> dict[int, str]:
        """By the node of each noun: the COCO category that it names, or "" if none."""
        found = {}
        for node, word in enumerate(self.words):
            if self.dependencies[node] in NOUN_HEADS:
                is_colour = (
                    word in COLOURS and node and self.words[node - 1] in words.BEFORE_A_COLOUR
                )
                category = CATEGORY_OF.get(self.queries[node]) or CATEGORY_OF.get(word, "")
                found[node] = "" if is_colour else category
        return found

    @property
    def category(self) -> str:
        """That of the head noun."""
        return self.named.get(self.root, "")

    @property
    def has_article(self) -> bool:
        """Whether a word such as "the", "find" or "every" opens the expression."""
        return self.starts[0] > 0 or self.words[0] in (*ALL, *EVERYONE, "both")

    @property
    def says_where(self) -> bool:
        """Whether the root has a place of its own, as "on the left", and not only a relation."""
        relations = {self.parents[n] for n in self.named if self.dependencies[n] == "pobj"}
        return any(
            listed_kind(word) == "PLACE" and not {node, *self.ancestors(node)} & relations
            for node, word in enumerate(self.words)
            if word not in ALL
        )

    @property
    def number(self) -> int:
        """How many things the expression asks for by a number, or 0."""
        counting = self.children(self.root, grammar.COUNTING)
        return how_many(self.words[counting[0]]) if counting else 0

    @property
    def is_several(self) -> bool:
        """Whether it has the form of a plural, as "the largest of the cups" has not."""
        root, said = self.root, self.words
        placing = self.children(root, grammar.PLACING)
        # In "all brown dog", "all" is said of the colour.
        has_all = any(
            n < root and said[n] in ALL and (said[n] != "all" or said[n + 1] not in COLOURS)
            for n in placing
        )
        name = " ".join(said[: root + 1][-2:])  # "wine glasses"
        says_so = is_plural(said[root], self.tags[root]) or is_plural(name, "") or has_all
        return bool(says_so or self.number) and "of" not in (said[n] for n in placing)

    @cached_property
    def things(self) -> dict[int, str]:
        """The nouns that name an object of their own, by node, with the text to look for it by.

        "Man in a red shirt" has one, as has "red shirt", which is how people point at the wearer.
        """
        found = {}
        for node, category in self.named.items():
            word, link = self.words[node], self.parents[node]
            is_meant = link < 0 and self.has_article
            is_noun = self.tags[node].startswith(("NN", "VB")) and word not in words.OF_A_BODY
            describes = link >= 0 and (
                self.dependencies[node] == "appos" or self.words[link] in ("in", "wearing", "is")
            )
            is_thing = (is_meant or is_noun) and not describes and word not in words.VAGUE | COLOURS
            if self.queries[node] and (category or is_thing):
                nouns = [n for n in self._described_name(node) if self.is_noun(n)]
                found[node] = self.queries[node] if category else self._text([node, *nouns])
        return found
