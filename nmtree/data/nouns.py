"""What people call COCO's categories."""

_OTHER_NAMES = {
    "person": (
        *("man", "woman", "guy", "lady", "boy", "girl", "kid", "child", "baby", "player"),
        *("dude", "gentleman", "toddler", "skier", "surfer", "rider", "people"),
    ),
    "bicycle": ("bike",),
    "motorcycle": ("motorbike", "scooter"),
    "airplane": ("plane", "jet", "aeroplane"),
    "traffic light": ("stoplight",),
    "fire hydrant": ("hydrant",),
    "parking meter": ("meter",),
    "cat": ("kitten", "kitty"),
    "dog": ("puppy",),
    "sheep": ("lamb",),
    "handbag": ("purse",),
    "tie": ("necktie",),
    "suitcase": ("luggage",),
    "skis": ("ski",),
    "sports ball": ("ball",),
    "baseball bat": ("bat",),
    "baseball glove": ("mitt",),
    "tennis racket": ("racket", "racquet"),
    "wine glass": ("wineglass",),
    "cup": ("mug",),
    "hot dog": ("hotdog",),
    "donut": ("doughnut",),
    "couch": ("sofa",),
    "potted plant": ("plant", "houseplant"),
    "dining table": ("table",),
    "tv": ("television", "monitor"),
    "remote": ("remote control",),
    "cell phone": ("phone", "cellphone"),
    "oven": ("stove",),
    "refrigerator": ("fridge",),
    "teddy bear": ("teddy",),
    "hair drier": ("hair dryer",),
}
_PLAIN = """car bus train truck boat bench bird horse cow elephant bear zebra giraffe backpack
umbrella frisbee snowboard kite skateboard surfboard bottle fork knife spoon bowl banana apple
sandwich orange broccoli carrot pizza cake chair bed toilet laptop mouse keyboard microwave toaster
sink book clock vase scissors toothbrush"""
_NARROWER = {*_OTHER_NAMES["person"], "scooter", "jet", "kitten", "kitty", "puppy", "lamb", "ski"}
_NARROWER |= {"monitor", "stove", "luggage", "mug", "purse"}
_IRREGULAR = {"person": "people", "child": "children", "knife": "knives", "mouse": "mice"}
_PAIRS = {"glasses", "sunglasses", "pants", "jeans", "shorts"}
_UNCHANGED = ("sheep", "skis", "scissors", "broccoli", "luggage", "people")

NAMES: dict[str, tuple[str, ...]] = {
    category: (category, *_OTHER_NAMES.get(category, ()))
    for category in (*_OTHER_NAMES, *_PLAIN.split(), "stop sign")
}


def synonyms(category: str) -> list[str]:
    """The names that fit every object of a category. Not every person is a man."""
    return [name for name in NAMES.get(category, (category,)) if name not in _NARROWER]


def plural(noun: str) -> str:
    if noun in _IRREGULAR or noun in _UNCHANGED:
        return _IRREGULAR.get(noun, noun)
    if noun.endswith("man"):
        return noun.removesuffix("man") + "men"
    if noun.endswith(("s", "sh", "ch")):
        return noun + "es"
    return noun[:-1] + "ies" if noun.endswith("y") and noun[-2] not in "aeou" else noun + "s"


def is_plural(noun: str, tag: str) -> bool:
    """By its tag, but for the categories' names: "skis" are one object, and "bus" is no plural."""
    if noun in CATEGORY_OF:
        return noun == "people" or noun not in NAMES[CATEGORY_OF[noun]]
    return tag in ("NNS", "NNPS") and noun not in _PAIRS


def may_be_plural(noun: str, tag: str) -> bool:
    return noun in _UNCHANGED or is_plural(noun, tag)


# From a name, singular or plural, to its category.
CATEGORY_OF = {
    form: category
    for category, names in NAMES.items()
    for name in names
    for form in (name, plural(name))
}

# COCO's ids count from 1 through this list, in which "-" stands for an unused one.
_IN_ORDER = """person bicycle car motorcycle airplane bus train truck boat traffic_light
fire_hydrant - stop_sign parking_meter bench bird cat dog horse sheep cow elephant bear zebra
giraffe - backpack umbrella - - handbag tie suitcase frisbee skis snowboard sports_ball kite
baseball_bat baseball_glove skateboard surfboard tennis_racket bottle - wine_glass cup fork knife
spoon bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair couch
potted_plant bed - dining_table - - toilet - tv laptop mouse remote keyboard cell_phone microwave
oven toaster sink refrigerator - book clock vase scissors teddy_bear hair_drier toothbrush"""
COCO_IDS = {n.replace("_", " "): i for i, n in enumerate(_IN_ORDER.split(), 1) if n != "-"}
