"""Which category a noun names, and whether it names several things."""

from nmtree.data.nouns import NAMES, UNCHANGED, plural

_PAIRS = {"glasses", "sunglasses", "pants", "jeans", "shorts"}
# Names that only some objects of a category go by. Those that name other things too, as "fan",
# "pitcher" and "van" do, are left to the open detector.
_KINDS = {
    "person": """adult teen teenager youngster infant senior male female gal lad fellow human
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
    "motorcycle": "moped",
    "boat": "ship yacht sailboat canoe kayak ferry",
    "airplane": "airliner aircraft",
    "bird": "duck goose swan pigeon seagull gull parrot owl",
    "horse": "pony foal",
    "cow": "bull",
    "chair": "armchair recliner",
}
_NAMES = {name: (*own, *_KINDS.get(name, "").split()) for name, own in NAMES.items()}
# From a name, singular or plural, to its category.
CATEGORY_OF = {
    form: category
    for category, names in _NAMES.items()
    for name in names
    for form in (name, plural(name))
}
EVERYONE = ("everyone", "everybody")
CATEGORY_OF |= dict.fromkeys(EVERYONE, "person")


def is_plural(noun: str, tag: str) -> bool:
    """By its tag, but for the categories' names: "skis" are one object, and "bus" is no plural."""
    if noun in CATEGORY_OF:
        return noun == "people" or noun not in _NAMES[CATEGORY_OF[noun]]
    return tag in ("NNS", "NNPS") and noun not in _PAIRS


def may_be_plural(noun: str, tag: str) -> bool:
    return noun in UNCHANGED or is_plural(noun, tag)
