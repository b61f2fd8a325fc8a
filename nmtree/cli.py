"""The `nmtree` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
import atexit
import gc
import json
import os
import shlex
import sys
import tempfile
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from nmtree import __version__, provenance
from nmtree.errors import InputError

if TYPE_CHECKING:
    from nmtree.experiment import Study

_STUDY = ("profile", "dataset", "method", "data", "seeds", "weights", "settings", "results")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See: {self.prog} --help")


def _study(args: argparse.Namespace) -> "Study":
    from nmtree.experiment import Study

    return Study(**_parameters(args, *_STUDY))


def _parameters(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name, None)}


def _reproduce(args: argparse.Namespace) -> None:
    from nmtree.experiment import reproduce, runner
    from nmtree.experiment.dry_run import dry_run
    from nmtree.runtime import rank, ranks, usable_cores

    study = _study(args)
    if args.dry_run:
        print(study, dry_run(study), sep="\n")
        return
    jobs = study.jobs()
    runner.require_data(jobs)
    # Two, where a run keeps to one core. More would be faster, but each needs its own memory.
    is_narrow = all(job.settings.train.threads == 1 for job in jobs)
    processes = args.jobs or (min(2, usable_cores()) if is_narrow else 1)
    with ranks(processes, args.argv):
        reproduce.reproduce(study.name, {"dataset": ""} | _parameters(args, *_STUDY), processes)
    if rank() == 0:
        print(f"\n{study}.\nResults: {study.results / 'README.md'}")
        if study.profile.next:
            root = shlex.quote(str(study.root or "DIR"))
            print(f"Next: {_program(args)} {study.profile.next} --data {root}")


def _program(args: argparse.Namespace) -> str:
    """The command, as it was typed."""
    return os.environ.get("NMTREE_COMMAND") or f"nmtree {args.command}"


def _root(args: argparse.Namespace) -> Path:
    if not (root := args.data or os.environ.get("NMTREE_DATA")):
        raise InputError("Name the data root, with --data or NMTREE_DATA.")
    return Path(root).expanduser().absolute()


def _download(args: argparse.Namespace) -> None:
    from nmtree.data.download import download

    if "models" in args.names:
        from nmtree.plus.ground import fetch_models

        fetch_models(args.dry_run)
        args.names = [name for name in args.names if name != "models"]
        if not args.names:
            return
    download(args.names, _root(args), args.photos, args.mirror, args.dry_run, args.photo_list)


def _prepare(args: argparse.Namespace) -> None:
    from nmtree.files import work_dir

    sizes = _study(args).prepare()
    print(sizes.to_string(index=False), *sizes.attrs["notes"], sep="\n")
    print(f"The files are in {work_dir() / 'prepared'}")


def _show(metrics: Any) -> None:
    print(metrics.drop(columns=["run", "n_official"]).to_string(index=False, na_rep="-"))


def _score(args: argparse.Namespace) -> None:
    from nmtree.experiment import questions, runner

    if args.weights or args.export:
        raise InputError("--predictions are scored as they are, without --weights or --export.")
    name, args.method = args.method or Path(args.predictions).stem, "chain"  # for its questions
    study = _study(args)
    jobs = study.jobs()
    runner.require_data(jobs)
    asked = questions.questions_of(jobs, study.datasets)
    with warnings.catch_warnings(record=True) as remarks:
        warnings.simplefilter("always")
        rows = questions.scored(
            asked, args.predictions, name, args.split or "", args.box_format, args.box_unit
        )
    _show(questions.metrics_of(asked, rows))
    for remark in remarks:
        print(remark.message)


def _train(args: argparse.Namespace) -> None:
    from nmtree.data.names import split_names
    from nmtree.files import check_not_an_input
    from nmtree.runtime import ranks

    if args.command == "evaluate":
        args.settings = [*args.settings, "epochs=0", "max_steps=0"]
        if args.predictions:
            _score(args)
            return
        args.weights = args.weights or "shipped"
    study = _study(args)
    if args.export and len(study.jobs()) > 1:
        raise InputError("--export takes one run: give --method and --seeds 1.")
    if args.export:
        export = Path(args.export).expanduser()
        if export.suffix not in (".safetensors", ".pt", ".pth") and export.exists():
            raise InputError(f"--export would replace {export}, which is no checkpoint.")
        check_not_an_input(export, [Path(args.dataset), Path(args.weights)])
    with ranks(args.jobs, args.argv):
        metrics = study.train()
    if args.split:
        metrics = metrics[metrics.split.isin(split_names(args.split, list(metrics.split.unique())))]
    _show(metrics)
    runs = study.runs()
    noted = [each for run in runs for each in (run.record, *run.evaluations)]
    for note in dict.fromkeys(note for each in noted for note in each.notes):
        print(note)
    for run in runs:
        print(f"Checkpoint and predictions: {run.folder}")
    if args.export:
        runs[0].checkpoint.save(export)


def _ground(args: argparse.Namespace) -> int:
    # Imports make millions of lasting objects. Collecting among them, then and at exit, is a
    # fifth of one answer's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # PyTorch then has fewer page faults
    from nmtree.plus.command import run

    return run(args)


def _redraw(args: argparse.Namespace) -> None:
    from nmtree import report
    from nmtree.files import results_dir

    folder = results_dir(args.results)
    report.redraw(folder)
    print(f"Redrawn from the saved predictions: {folder / 'README.md'}")


def _calibrate(args: argparse.Namespace) -> None:
    from nmtree.experiment import run_notebook

    parameters = _parameters(args, "export", "photos") | {"data": str(_root(args))}
    print(f"Wrote {args.export}. The steps: {run_notebook('calibrate', parameters)}")


def _benchmark(args: argparse.Namespace) -> None:
    from nmtree.config import parse_settings
    from nmtree.experiment import run_notebook

    parameters = _parameters(args, "data", "steps") | {"settings": parse_settings(args.settings)}
    parameters |= {"latency": not args.no_latency, "scaling": args.scaling}
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        output = Path(folder, "figures.json")
        run_notebook("benchmark", parameters | {"output": str(output)})
        figures = json.loads(output.read_text())
    lines = (f"{name}: {value}" for name, value in figures.items())
    print(json.dumps(figures, indent=1) if args.json else "\n".join(lines))


def _positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="nmtree", description="NMTree and CMN, reproducibly.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, run: Any, summary: str) -> Any:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(run=run)
        if name not in ("ground", "redraw"):
            sub.add_argument(
                "--data", default="", metavar="DIR", help="the data root (NMTREE_DATA)"
            )
        if name not in ("ground", "redraw", "download", "calibrate"):
            sub.add_argument(
                "--set",
                dest="settings",
                action="append",
                default=[],
                metavar="NAME=VALUE",
                help="change a setting",
            )
        return sub.add_argument

    profile = "demo, layout, photos, plus, paper, paper_layout, paper_shapes, or a .toml file"
    weights = "shipped, shipped:nmtree, shipped:cmn, a checkpoint, or the folder of a run"
    dataset = "a name, a table (.csv, .tsv, .jsonl), or a prepared .h5 file"
    add = reproduce = command("reproduce", _reproduce, "Regenerate a profile's tables and figures.")
    add("profile", nargs="?", help=profile)
    add("--dataset", help=dataset)
    add("--method", help="one method (default: all of the profile's)")
    add("--weights", help=f"{weights}, to start from")
    add("--results", metavar="DIR", help="where each profile's folder goes (default: results)")
    add("--dry-run", action="store_true", help="list the runs, and the data and disk they need")

    add = command("redraw", _redraw, "Remake the tables and the scorecard from saved predictions.")
    add("--results", metavar="DIR", help="the folder with each profile's (default: results)")

    prepare = command("prepare", _prepare, "Parse a dataset and describe its regions.")
    train = command("train", _train, "Train and evaluate, anew or from given weights.")
    evaluate = command(
        "evaluate", _train, "Score the shipped model, other weights, or any model's boxes."
    )
    for add in (prepare, train, evaluate):
        add("--dataset", required=add is not prepare, help=dataset)
        add("--profile", help=f"{profile} (default: the smallest that suits the dataset)")
        add("--method", help="one method (default: all of the profile's)")
    evaluate(
        "--predictions", metavar="FILE", help="score these boxes: expression_id, x1, y1, x2, y2"
    )
    evaluate("--box-format", help="of the predictions: xyxy, xywh, cxcywh or yxyx")
    evaluate("--box-unit", help="of the predictions: pixels, fraction or thousandths")
    for add in (train, evaluate):
        add("--weights", default="", help=weights)
        add("--split", help="show this split only")
        add("--export", metavar="FILE", help="also write the weights here, as .safetensors or .pt")
    for add in (reproduce, train, evaluate):
        default = None if add is reproduce else 1  # a profile has its own
        add("--seeds", type=_positive, default=default, help="repeat each run")
        add("--jobs", type=_positive, default=default, help="processes to share the runs")

    add = command("download", _download, "Fetch annotations, GloVe, photos and pretrained models.")
    add("names", nargs="+", metavar="NAME", help="datasets, glove, or models for `ground`")
    add("--photos", action="store_true", help="also the photos that they use")
    add("--photo-list", metavar="FILE", help="only the photos in a results folder's photos.csv")
    add("--mirror", default="", metavar="URL", help="a folder that serves the same file names")
    add("--dry-run", action="store_true", help="only state the size")

    add = command("ground", _ground, "Find what an expression refers to in a photo.")
    add("inputs", nargs="+", metavar="PHOTO... TEXT", help="photos or folders, then expressions")
    add("-e", "--expression", action="append", default=[], help="an expression; may be repeated")
    outputs = (
        "a figure (.png, .pdf, .svg), a page (.html) or .json; for several, .csv or COCO .json"
    )
    add("-o", "--output", metavar="FILE", help=outputs)
    add(
        "--box",
        action="append",
        metavar="X1,Y1,X2,Y2",
        help="a candidate, in place of the detector's",
    )
    add("--label", action="append", help="the category of each --box, in order")
    forms = "csv", "coco-results", "coco-dataset"
    add("--format", choices=forms, default="", help="of several answers (default: by the suffix)")
    add("--masks", action="store_true", help="segment the answer")
    add("--weights", default="shipped", help=weights)
    add("--detector", help="a Hugging Face model")
    add("--segmenter", help="a SAM model")
    add("--json", action="store_true", help="print the whole result")

    add = command("calibrate", _calibrate, "Fit the confidence and the thresholds of `ground`.")
    add("--export", metavar="FILE", required=True, help="where the .json file goes")
    add("--photos", type=_positive, help="use only so many photos of each dataset")

    add = command("benchmark", _benchmark, "Measure training and inference at the paper's size.")
    add("--steps", type=_positive, default=8, help="training steps to time")
    add("--no-latency", action="store_true", help="skip nmtree.ground, which needs SigLIP")
    add("--scaling", action="store_true", help="also time outsize batches, in more memory")
    add("--json", action="store_true", help="print JSON")
    return parser


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    try:
        args = _parser().parse_args(arguments, argparse.Namespace(argv=arguments))
        provenance.remember_command(_program(args), arguments[1:])
        return args.run(args) or 0
    except (InputError, OSError) as error:
        print(f"nmtree: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("nmtree: interrupted. The same command goes on from here.", file=sys.stderr)
        return 130
