"""Numbers, in words or in figures."""

import functools

LONGEST = 3  # tokens of a number in words: "twenty", "-", "first"
_MOST = 99


@functools.cache
def _spelt(form: str) -> dict[str, int]:
    from num2words import num2words  # a prepared file trains without it

    return {num2words(value, to=form): value for value in range(1, _MOST + 1)}


def as_one_word(tokens: list[str]) -> str | None:
    """The number that these tokens spell. The model reads an ordinal past the tenth in figures."""
    from num2words import num2words

    spelt = "-".join(token for token in tokens if token != "-")
    if tokens[0] == "-" or tokens[-1] == "-":
        return None
    if (rank := _spelt("ordinal").get(spelt, 0)) > 10:
        return num2words(rank, to="ordinal_num")
    return spelt if spelt in _spelt("cardinal") else None


def how_many(word: str) -> int | None:
    """For a word that counts several things."""
    if word.isdecimal():
        count = int(word[:9])
    else:
        count = 2 if word == "both" else _spelt("cardinal").get(word, 0)
    return count if 1 < count <= _MOST else None
