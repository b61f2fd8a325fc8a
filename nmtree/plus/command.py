"""`nmtree ground`, from a shell."""

import argparse
import difflib
import os
import re
import sys
from pathlib import Path

from nmtree.config import DataConfig
from nmtree.errors import InputError
from nmtree.files import check_not_an_input
from nmtree.plus.ground import ground
from nmtree.plus.nouns import CATEGORY_OF
from nmtree.plus.photos import check_not_an_address, holds_photos, is_photo_name, photos_in

_HOW = "Write a folder as ./{0}, or give each expression after -e."


def _is_spelt_as_a_path(argument: str) -> bool:
    """As no expression is. "man/woman" is one, unless there is a folder `man`."""
    start, *rest = re.split(r"[/\\]", argument)
    is_below_a_folder = bool(rest) and (start in ("", "~") or os.path.isdir(start))
    return is_photo_name(Path(argument)) or is_below_a_folder


def _is_a_path(argument: str) -> bool:
    """For an argument between the first, which is a path, and the last, which is an expression."""
    if _is_spelt_as_a_path(argument):
        return True
    words = argument.lower().split()
    names_a_thing = any(word in CATEGORY_OF for word in [" ".join(words), *words])
    if os.path.exists(argument):
        if names_a_thing:
            raise InputError(
                f"{argument!r} is both on disk and an expression. {_HOW.format(argument)}"
            )
        if all(map(str.isalpha, words)):
            print(f"nmtree: {argument!r} is read as a path. Ask for it with -e.", file=sys.stderr)
        return True
    folders = [path.name for path in Path().iterdir() if path.is_dir()]
    close = difflib.get_close_matches(argument.split("/")[0], folders, 1, 0.75)
    if not names_a_thing and (close := [name for name in close if holds_photos(Path(name))]):
        raise InputError(
            f"{argument!r} may be an expression, or the folder {close[0]} misspelt. "
            + _HOW.format(close[0])
        )
    return False


def _photos_and_texts(args: argparse.Namespace) -> tuple[list[Path], list[str]]:
    """Without -e, the arguments are photos up to the first expression."""
    inputs, count = args.inputs, len(args.inputs) if args.expression else 1
    while count < len(inputs) - 1 and _is_a_path(inputs[count]):
        count += 1
    for argument in inputs:
        check_not_an_address(argument)
    if misplaced := [text for text in inputs[count:] if _is_spelt_as_a_path(text)]:
        raise InputError(
            f"{misplaced[0]!r} looks like a photo or a folder, where an expression belongs. Name "
            "all photos first and then an expression, or give each expression after -e."
        )
    if not (texts := [*inputs[count:], *args.expression]):
        raise InputError("Give an expression after the photo. See: nmtree ground --help")
    return [Path(os.path.expanduser(each)) for each in inputs[:count]], texts


def run(args: argparse.Namespace) -> int:
    options = {"masks": args.masks, "weights": args.weights}
    options["detector"] = args.detector or DataConfig.detector
    options["segmenter"] = args.segmenter or DataConfig.segmenter
    paths, texts = _photos_and_texts(args)
    photos, output = photos_in(paths), args.output and Path(args.output).expanduser()
    if output:
        check_not_an_input(output, [*photos, Path(args.weights)])
    is_a_table = args.format or (output and output.suffix.lower() == ".csv")
    if photos != paths[:1] or len(texts) > 1 or is_a_table:
        from nmtree.plus.batch import ground_all  # pandas is slow to load

        if args.box or args.label or args.json:
            raise InputError("--box, --label and --json are for one photo and one expression.")
        folder = paths[0] if len(paths) == 1 and paths[0].is_dir() else None
        return 1 if ground_all(photos, texts, output, args.format, folder, **options) else 0

    boxes = args.box and [box.split(",") for box in args.box]
    result = ground(photos[0], texts[0], boxes=boxes, labels=args.label, **options)
    if output:
        result.save(output)
    if args.json:
        print(result.to_json())
    elif result.index is not None:
        meant = zip(result.indices, result.confidences, strict=True)
        for index, confidence in meant if result.found else [(result.index, 0.0)]:
            corners = ",".join(f"{value:.0f}" for value in result.boxes[index])
            line = f"{corners}  {result.labels[index]}  p={result.scores[index]:.2f}"
            ending = f"confidence={confidence:.2f}" if result.found else "(not found: a best guess)"
            assumed = "" if result.judges_presence else "  (best region; presence is assumed)"
            print(f"{line}  {ending}{assumed}")
    if not args.json or not result.found:  # beside the answer, which programs read
        print(result.warning if args.json else result.explain(), file=sys.stderr)
    return 0
