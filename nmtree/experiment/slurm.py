"""`--slurm`: a study's missing work as Slurm jobs, through submitit."""

import json
import os
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

import submitit

from nmtree.config import pairs_of
from nmtree.errors import InputError
from nmtree.experiment import runner
from nmtree.experiment.plan import unprepared
from nmtree.files import work_dir
from nmtree.runtime import NO_LOCKS

_POLL_SECONDS = 5


class _Task(submitit.helpers.Checkpointable):
    """A step of the runner. After a pre-emption or a time limit, submitit calls it again."""

    def __call__(self, step: Callable, jobs: list, needs_gpu: bool) -> None:
        step(runner.ready(jobs, needs_gpu))


def _wait() -> None:
    """Until no job of this work folder is queued. Submitit's own wait needs Slurm's accounting."""
    while True:
        queue = subprocess.run(["squeue", "--me", "--format=%o"], stdout=subprocess.PIPE, text=True)
        if not queue.returncode and str(work_dir() / "slurm") not in queue.stdout:
            return
        time.sleep(_POLL_SECONDS)


def run_on_slurm(jobs: list, options: str, needs_gpu: bool) -> None:
    """Prepare the data in one job, and then make each missing run in a job of an array."""
    os.environ[NO_LOCKS] = "1"  # each job has work of its own
    parameters = {"name": "nmtree", "timeout_min": 240, "stderr_to_stdout": True}
    if needs_gpu and not re.search(r"gpus\w*\s*=|gpu:", options):  # a partition may be named gpu
        parameters["gpus_per_node"] = 1
    for name, value in pairs_of(options).items():
        parameters[name] = value
        with suppress(ValueError):  # numbers, booleans and lists
            parameters[name] = json.loads(value)
    try:
        executor = submitit.AutoExecutor(work_dir() / "slurm", "slurm", slurm_max_num_timeout=100)
        executor.update_parameters(**parameters)
    except (AssertionError, NameError, RuntimeError, ValueError) as error:
        raise InputError(f"--slurm: {error}") from error

    def submit(step: Callable, tasks: dict[str, list]) -> None:
        try:
            with executor.batch():
                sent = {n: executor.submit(_Task(), step, tasks[n], needs_gpu) for n in tasks}
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm refused the jobs: {error}") from error
        for name, job in sent.items():
            print(f"Submitted {name}: {job.paths.stdout}", flush=True)
        _wait()
        failed = [
            f"{name} (see {job.paths.stdout})"
            for name, job in sent.items()
            if not job.paths.result_pickle.exists() or job.exception()
        ]
        if failed:
            raise InputError(f"Failed: {', '.join(failed)}. The same command submits them again.")

    _wait()  # for the jobs of a command that was cut off
    missing = [job for job in jobs if not runner.is_finished(job)]
    if not missing:
        return
    if not all(spec.file.exists() for spec in unprepared(missing)):
        submit(runner.prepare, {"the data's preparation": missing})
    submit(runner.train, {job.folder.name: [job] for job in missing})
