"""The `nmtree` command. Each subcommand imports what it needs, so that `--help` is instant."""

import json
import os
import shlex
import sys
import tempfile
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from nmtree import __version__, provenance
from nmtree.errors import InputError
from nmtree.files import check_not_an_input, results_dir, work_dir

if TYPE_CHECKING:
    from nmtree.experiment import Study

_STUDY = ("profile", "dataset", "method", "data", "seeds", "weights", "settings", "results")
WEIGHTS = "shipped, shipped:nmtree, shipped:cmn, a checkpoint, or the folder of a run"

type Commands = Callable[..., Any]  # adds a command, and returns its `add_argument`


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See: {self.prog} --help")


def _study(args: Namespace) -> "Study":
    from nmtree.experiment import Study

    return Study(**given(args, *_STUDY))


def given(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if getattr(args, name, None)}


def _reproduce(args: Namespace) -> None:
    from nmtree.experiment import reproduce, runner
    from nmtree.experiment.dry_run import dry_run
    from nmtree.runtime import rank, ranks, usable_cores

    study = _study(args)
    if args.dry_run:
        dry_run(study)
        return
    jobs = runner.ready(study.jobs())
    if args.slurm is not None:
        from nmtree.experiment.slurm import run_on_slurm

        run_on_slurm(jobs, args.slurm, study.profile.needs_gpu)
    # Two, where a run keeps to one core. More would be faster, but each needs its own memory.
    is_narrow = all(job.settings.train.threads == 1 for job in jobs)
    processes = args.jobs or (min(2, usable_cores()) if is_narrow else 1)
    with ranks(processes, args.argv):
        if rank():  # it takes its share of the work, and rank 0 runs the notebooks
            study.prepare()
            study.train()
            return
        reproduce.reproduce(study.name, {"dataset": ""} | given(args, *_STUDY), processes)
    print(f"\n{study}.\nResults: {study.results}/README.md")
    if study.profile.next:
        program = os.environ.get("NMTREE_COMMAND", "nmtree reproduce")
        root = shlex.quote(str(study.root or "DIR"))
        print(f"Next: {program} {study.profile.next} --data {root}")


def data_root(args: Namespace) -> Path:
    if not (root := args.data or os.environ.get("NMTREE_DATA")):
        raise InputError("Name the data root, with --data or NMTREE_DATA.")
    return Path(root).expanduser().absolute()


def _download(args: Namespace) -> None:
    from nmtree.data.download import download
    from nmtree.experiment import Study, plan
    from nmtree.prepare import sources
    from nmtree.profiles import BUILT_IN
    from nmtree.vision.hub import fetch

    data, on_the_hub = [], set()
    for name in args.names:
        if name == "models":
            from nmtree.plus.ground import fetch_models

            fetch_models(args.dry_run)
        elif name.startswith("hf:"):
            on_the_hub.add(name.removeprefix("hf:"))
        elif name in BUILT_IN or name.endswith(".toml"):
            specs = plan.unprepared(Study(name, data=args.data).jobs())
            on_the_hub.update(*map(sources.networks, specs))
            lacking, _, photos = sources.missing(specs)
            data += lacking
            args.photos |= photos
        else:
            data.append(name)
    for name in sorted(on_the_hub):
        print(f"The network {name}")
        if not args.dry_run:
            fetch(name)
    if data:
        download(data, data_root(args), args.photos, args.mirror, args.dry_run, args.photo_list)


def _prepare(args: Namespace) -> None:
    sizes = _study(args).prepare()
    print(sizes.to_string(index=False), *sizes.attrs["notes"], sep="\n")
    print(f"The files are in {work_dir()}/prepared")


def _show(metrics: Any) -> None:
    print(metrics.drop(columns=["run", "n_official"]).round(3).to_string(index=False, na_rep="-"))


def _evaluate(args: Namespace) -> None:
    from nmtree.experiment.questions import metrics_of

    args.settings = [*args.settings, "epochs=0", "max_steps=0"]
    if not args.predictions:
        args.weights = args.weights or "shipped"
        _train(args)
        return
    if args.weights or args.export:
        raise InputError("--predictions are scored as they are, without --weights or --export.")
    name, args.method = args.method or Path(args.predictions).stem, "chain"  # for its questions
    study = _study(args)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as remarks:
        rows = study.score(args.predictions, name, args.split, args.box_format, args.box_unit)
    _show(metrics_of(rows))
    for remark in remarks:
        print(remark.message)


def _train(args: Namespace) -> None:
    from nmtree.data.names import split_names
    from nmtree.runtime import rank, ranks

    study = _study(args)
    if args.export:
        if len(study.jobs()) > 1:
            raise InputError("--export takes one run: give --method and --seeds 1.")
        export = Path(args.export).expanduser()
        if export.suffix not in (".safetensors", ".pt", ".pth") and export.exists():
            raise InputError(f"--export would replace {export}, which is no checkpoint.")
        check_not_an_input(export, [Path(args.dataset), Path(args.weights)])
    with ranks(args.jobs, args.argv):
        metrics = study.train()
    if rank():
        return
    if args.split:
        metrics = metrics[metrics.split.isin(split_names(args.split, list(metrics.split.unique())))]
    _show(metrics)
    runs = study.runs()
    notes = (note for run in runs for each in (run.record, *run.evaluations) for note in each.notes)
    folders = (f"Checkpoint and predictions: {run.folder}" for run in runs)
    print(*dict.fromkeys(notes), *folders, sep="\n")
    if args.export:
        runs[0].checkpoint.save(export)


def _redraw(args: Namespace) -> None:
    from nmtree import report

    folder = results_dir(args.results)
    report.redraw(folder)
    print(f"Redrawn from the saved predictions: {folder}/README.md")


def _benchmark(args: Namespace) -> None:
    from nmtree.experiment import run_notebook

    parameters = given(args, "data", "steps", "settings", "scaling")
    parameters["latency"] = not args.no_latency
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        output = Path(folder, "figures.json")
        run_notebook("benchmark", parameters | {"output": str(output)})
        figures = json.loads(output.read_text())
    lines = (f"{name}: {value}" for name, value in figures.items())
    print(json.dumps(figures, indent=1) if args.json else "\n".join(lines))


def positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> ArgumentParser:
    parser = _Parser(prog="nmtree", description="NMTree and CMN, reproducibly.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, run: Any, summary: str) -> Any:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(run=run)
        return sub.add_argument

    reproduce = command("reproduce", _reproduce, "Regenerate a profile's tables and figures.")
    redraw = command("redraw", _redraw, "Remake the tables and scorecard from saved predictions.")
    download = command("download", _download, "Fetch annotations, GloVe, photos and networks.")
    prepare = command("prepare", _prepare, "Parse a dataset and describe its regions.")
    train = command("train", _train, "Train and evaluate, anew or from given weights.")
    evaluate = command(
        "evaluate", _evaluate, "Score the shipped model, other weights, or any boxes."
    )
    benchmark = command("benchmark", _benchmark, "Measure speed at the paper's size.")

    profile = "demo, layout, photos, plus, paper, paper_layout, paper_shapes, or a .toml file"
    dataset = "a name, a table (.csv, .tsv, .jsonl), or a prepared .h5 file"
    for add in (reproduce, download, prepare, train, evaluate, benchmark):
        add("--data", help="the data root (default: NMTREE_DATA)")
    for add in (reproduce, prepare, train, evaluate, benchmark):
        add("--set", dest="settings", action="append", default=[], help="NAME=VALUE of a setting")
    for add in (reproduce, prepare, train, evaluate):
        add("--dataset", required=add in (train, evaluate), help=dataset)
        add("--method", help="one method (default: all of the profile's)")
    for add in (prepare, train, evaluate):
        add("--profile", help=f"{profile} (default: the smallest that suits the dataset)")
    for add in (reproduce, train, evaluate):
        default = None if add is reproduce else 1  # a profile has its own
        add("--weights", default="", help=WEIGHTS)
        add("--seeds", type=positive, default=default, help="repeat each run")
        add("--jobs", type=positive, default=default, help="processes to share the runs")
    for add in (reproduce, redraw):
        add("--results", help="the folder with each profile's (default: results)")
    for add in (train, evaluate):
        add("--split", help="show this split only")
        add("--export", help="also write the weights to this .safetensors or .pt file")

    reproduce("profile", nargs="?", help=profile)
    reproduce("--dry-run", action="store_true", help="list the runs, their data and their disk")
    reproduce("--slurm", help='train on a cluster, with submitit\'s "NAME=VALUE; ..."')
    evaluate("--predictions", help="score this file of boxes: expression_id, x1, y1, x2, y2")
    evaluate("--box-format", help="of the predictions: xyxy, xywh, cxcywh or yxyx")
    evaluate("--box-unit", help="of the predictions: pixels, fraction or thousandths")
    download("names", nargs="+", help="a profile, datasets, glove, hf:NETWORK, or ground's models")
    download("--photos", action="store_true", help="also the photos that they use")
    download("--photo-list", help="only the photos in this photos.csv of a results folder")
    download("--mirror", default="", help="the URL of a folder that serves the same file names")
    download("--dry-run", action="store_true", help="only state the size")
    benchmark("--steps", type=positive, default=8, help="training steps to time")
    benchmark("--no-latency", action="store_true", help="skip nmtree.ground, which needs SigLIP")
    benchmark("--scaling", action="store_true", help="also time outsize batches, in more memory")
    benchmark("--json", action="store_true", help="print JSON")
    if find_spec("nmtree.plus"):
        from nmtree.plus.cli import add_commands

        add_commands(command)
    return parser


def main(argv: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if argv is None else argv
    try:
        args = _parser().parse_args(arguments, Namespace(argv=arguments))
        is_script = "NMTREE_COMMAND" in os.environ  # which stands for `nmtree reproduce`
        typed = ["./run_all.sh", *arguments[1:]] if is_script else ["nmtree", *arguments]
        provenance.remember_command(typed)
        return args.run(args) or 0
    except (InputError, OSError) as error:
        print(f"nmtree: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("nmtree: interrupted. The same command goes on from here.", file=sys.stderr)
        return 130
