"""The commands `ground` and `calibrate`. Like `nmtree/cli.py`, this imports nothing slow."""

import argparse
import atexit
import gc
import os

from nmtree.cli import WEIGHTS, Commands, data_root, given, positive


def _ground(args: argparse.Namespace) -> int:
    # Imports make millions of lasting objects. Collecting among them, then and at exit, is a
    # fifth of one answer's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # PyTorch then has fewer page faults
    from nmtree.plus.command import run

    return run(args)


def _calibrate(args: argparse.Namespace) -> None:
    from nmtree.experiment import run_notebook

    parameters = given(args, "export", "photos") | {"data": str(data_root(args))}
    print(f"Wrote {args.export}. The steps: {run_notebook('calibrate', parameters)}")


def add_commands(command: Commands) -> None:
    add = command("ground", _ground, "Find what an expression refers to in a photo.")
    add("inputs", nargs="+", metavar="PHOTO... TEXT", help="photos or folders, then expressions")
    add("-e", "--expression", action="append", default=[], help="an expression; may be repeated")
    add("-o", "--output", help="a .png, .pdf, .svg, .html or .json; for several, .csv or .json")
    add("--box", action="append", help="X1,Y1,X2,Y2 of a candidate, in place of the detector's")
    add("--label", action="append", help="the category of each --box, in order")
    forms = "csv", "coco-results", "coco-dataset"
    add("--format", choices=forms, default="", help="of several answers (default: by the suffix)")
    add("--masks", action="store_true", help="segment the answer")
    add("--weights", default="shipped", help=WEIGHTS)
    add("--detector", help="a Hugging Face model")
    add("--segmenter", help="a SAM model")
    add("--json", action="store_true", help="print the whole result")

    add = command("calibrate", _calibrate, "Fit the confidence of `ground`.")
    add("--data", help="the data root (default: NMTREE_DATA)")
    add("--export", required=True, help="where the .json file goes")
    add("--photos", type=positive, help="use only so many of RefCOCO's photos")
