"""What people call COCO's categories."""

# The other names that fit every object of a category.
_SYNONYMS = {
    "bicycle": "bike",
    "motorcycle": "motorbike",
    "airplane": "plane|aeroplane",
    "traffic light": "stoplight",
    "fire hydrant": "hydrant",
    "parking meter": "meter",
    "tie": "necktie",
    "sports ball": "ball",
    "baseball bat": "bat",
    "baseball glove": "mitt",
    "tennis racket": "racket|racquet",
    "wine glass": "wineglass",
    "hot dog": "hotdog",
    "donut": "doughnut",
    "couch": "sofa",
    "potted plant": "plant|houseplant",
    "dining table": "table",
    "tv": "television",
    "remote": "remote control",
    "cell phone": "phone|cellphone",
    "refrigerator": "fridge",
    "teddy bear": "teddy",
    "hair drier": "hair dryer",
}
_IRREGULAR = {"person": "people", "child": "children", "knife": "knives", "mouse": "mice"}
_IRREGULAR |= {"human": "humans", "wife": "wives", "goose": "geese", "passerby": "passersby"}
UNCHANGED = ("sheep", "skis", "scissors", "broccoli", "luggage", "people")


def synonyms(category: str) -> list[str]:
    """With the category's own name first."""
    return [category, *filter(None, _SYNONYMS.get(category, "").split("|"))]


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
