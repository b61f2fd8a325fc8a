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
_IRREGULAR |= {"human": "humans", "wife": "wives", "goose": "geese", "passerby": "passersby"}
UNCHANGED = ("sheep", "skis", "scissors", "broccoli", "luggage", "people")

NAMES: dict[str, tuple[str, ...]] = {
    category: (category, *_OTHER_NAMES.get(category, ()))
    for category in (*_OTHER_NAMES, *_PLAIN.split(), "stop sign")
}


def synonyms(category: str) -> list[str]:
    """The names that fit every object of a category. Not every person is a man."""
    return [name for name in NAMES.get(category, (category,)) if name not in _NARROWER]


def plural(noun: str) -> str:
    if noun in _IRREGULAR or noun in UNCHANGED:
        return _IRREGULAR.get(noun, noun)
    if noun.endswith("man"):
        return noun.removesuffix("man") + "men"
    if noun.endswith(("s", "sh", "ch")):
        return noun + "es"
    return noun[:-1] + "ies" if noun.endswith("y") and noun[-2] not in "aeou" else noun + "s"


def caption(thing: str) -> str:
    """Image-text models learned from captions, and read a word in one more surely than alone."""
    return f"a photo of a {thing}"
