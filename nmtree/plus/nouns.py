"""Which category a noun names, whether it names several things, and the words for numbers."""

import functools
import re

from nmtree.data.nouns import WORDS, plural, synonyms

_PAIRS = {"glasses", "sunglasses", "pants", "jeans", "shorts"}
# Names that only some objects of a category go by. Those that name other things too, as "fan",
# "pitcher" and "van" do, are left to the open detector.
_KINDS = {
    "person": """man woman guy lady boy girl kid child baby player dude gentleman toddler skier
    surfer rider people adult teen teenager youngster infant senior male female gal lad fellow human
    individual mom mum mother dad daddy father parent son daughter sister brother grandma grandpa
    grandmother grandfather wife husband bride groom friend spectator onlooker bystander pedestrian
    passenger passerby commuter traveler traveller tourist visitor guest customer shopper student
    worker vendor waiter waitress bartender chef baker barber farmer fisherman businessman soldier
    sailor officer policeman cop firefighter fireman doctor nurse teacher photographer cameraman
    musician singer dancer driver pilot cyclist bicyclist biker motorcyclist jockey cowboy hiker
    runner swimmer skater skateboarder snowboarder athlete teammate opponent goalie goalkeeper
    batter hitter catcher fielder outfielder baseman umpire ump referee""",
    "car": "sedan suv hatchback minivan taxi jeep",
    "truck": "lorry pickup firetruck",
    "motorcycle": "scooter moped",
    "boat": "ship yacht sailboat canoe kayak ferry",
    "airplane": "jet airliner aircraft",
    "bird": "duck goose swan pigeon seagull gull parrot owl",
    "horse": "pony foal",
    "cow": "bull",
    "chair": "armchair recliner",
    "cat": "kitten kitty",
    "dog": "puppy",
    "sheep": "lamb",
    "handbag": "purse",
    "suitcase": "luggage",
    "skis": "ski",
    "cup": "mug",
    "tv": "monitor",
    "oven": "stove",
}
_CATEGORIES = """person, bicycle, motorcycle, airplane, traffic light, fire hydrant, parking meter,
cat, dog, sheep, handbag, tie, suitcase, skis, sports ball, baseball bat, baseball glove,
tennis racket, wine glass, cup, hot dog, donut, couch, potted plant, dining table, tv, remote,
cell phone, oven, refrigerator, teddy bear, hair drier, car, bus, train, truck, boat, bench, bird,
horse, cow, elephant, bear, zebra, giraffe, backpack, umbrella, frisbee, snowboard, kite,
skateboard, surfboard, bottle, fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli,
carrot, pizza, cake, chair, bed, toilet, laptop, mouse, keyboard, microwave, toaster, sink, book,
clock, vase, scissors, toothbrush, stop sign"""
_NAMES = {
    name: (*synonyms(name), *_KINDS.get(name, "").split())
    for name in map(str.strip, _CATEGORIES.split(","))
}
# From a name, singular or plural, to its category.
CATEGORY_OF = {
    form: category
    for category, names in _NAMES.items()
    for name in names
    for form in (name, plural(name))
}
EVERYONE = ("everyone", "everybody")
CATEGORY_OF |= dict.fromkeys(EVERYONE, "person")
LONGEST_NUMBER = 3  # tokens of a number in words: "twenty", "-", "first"
_MOST = 99
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth".split()  # noqa: SIM905


def is_plural(noun: str, tag: str) -> bool:
    """By its tag, but for the categories' names: "skis" are one object, and "bus" is no plural."""
    if noun in CATEGORY_OF:
        return noun == "people" or noun not in _NAMES[CATEGORY_OF[noun]]
    return tag in ("NNS", "NNPS") and noun not in _PAIRS


def may_be_plural(noun: str, tag: str) -> bool:
    return noun in WORDS["unchanged_plurals"] or is_plural(noun, tag)


# Numbers, in words or in figures


def ordinal(word: str) -> int:
    """How many things come before the one that an ordinal means; 0 for any other word."""
    if figures := re.fullmatch(r"([1-9][0-9]{0,3})(?:st|nd|rd|th)", word):
        return int(figures[1]) - 1
    return _ORDINALS.index(word) if word in _ORDINALS else 0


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


def how_many(word: str) -> int:
    """For a word that counts several things; otherwise 0."""
    if word.isdecimal():
        count = int(word[:9])
    else:
        count = 2 if word == "both" else _spelt("cardinal").get(word, 0)
    return count if 1 < count <= _MOST else 0
