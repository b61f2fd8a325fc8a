"""`nmtree ground`, from a shell."""

import argparse
import os
import sys
from pathlib import Path

from nmtree.errors import InputError
from nmtree.grounding.batch import ground_all, is_photo_name, photos_in
from nmtree.grounding.ground import ground
from nmtree.runtime.files import check_not_an_input


def _photos_and_texts(args: argparse.Namespace) -> tuple[list[Path], list[str]]:
    """The arguments are photos up to the first that is neither on disk nor named like one."""
    paths = [Path(os.path.expanduser(each)) for each in args.inputs]
    count = len(paths) if args.expression else 1
    while count < len(paths) - 1 and (os.path.exists(paths[count]) or is_photo_name(paths[count])):
        count += 1
    if not (texts := [*args.inputs[count:], *args.expression]):
        raise InputError("Give an expression after the photo. See: nmtree ground --help")
    return paths[:count], texts


def run(args: argparse.Namespace) -> int:
    options = {"masks": args.masks, "weights": args.weights}
    options |= {name: value for name in ("detector", "segmenter") if (value := getattr(args, name))}
    paths, texts = _photos_and_texts(args)
    photos, output = photos_in(paths), args.output and Path(args.output).expanduser()
    if output:
        check_not_an_input(output, [*photos, Path(args.weights)])
    if photos != paths[:1] or len(texts) > 1 or (output and output.suffix.lower() == ".csv"):
        if args.box or args.label or args.json:
            raise InputError("--box, --label and --json are for one photo and one expression.")
        return 1 if ground_all(photos, texts, output, **options) else 0

    boxes = args.box and [box.split(",") for box in args.box]
    result = ground(photos[0], texts[0], boxes=boxes, labels=args.label, **options)
    if output:
        result.save(output)
    if args.json:
        print(result.to_json())
    elif result.index is not None:
        for index in result.indices or [result.index]:
            corners = ",".join(f"{value:.0f}" for value in result.boxes[index])
            line = f"{corners}  {result.labels[index]}  p={result.scores[index]:.2f}"
            print(line if result.found else f"{line}  (not found: a best guess)")
    if not args.json or not result.found:  # beside the answer, which programs read
        print(result.warning if args.json else result.explain(), file=sys.stderr)
    return 0
