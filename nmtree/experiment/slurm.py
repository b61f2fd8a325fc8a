"""`--slurm`: a study's missing work as Slurm jobs, through submitit."""

import json
import os
import subprocess
import time
from contextlib import suppress
from typing import Any

import submitit

from nmtree.config import pairs_of
from nmtree.data import names
from nmtree.errors import InputError
from nmtree.experiment import Study, runner
from nmtree.experiment.plan import fingerprints
from nmtree.files import work_dir
from nmtree.runtime import NO_LOCKS, require_gpu

_POLL_SECONDS = 5


class _Task(submitit.helpers.Checkpointable):
    """A step of the runner. After a pre-emption or a time limit, submitit calls it again."""

    def __call__(self, step: Any, jobs: list, needs_gpu: bool) -> None:
        if needs_gpu:
            require_gpu()
        step(jobs)


def _executor(options: str, needs_gpu: bool) -> submitit.AutoExecutor:
    parameters = {"name": "nmtree", "timeout_min": 240, "stderr_to_stdout": True}
    if needs_gpu and "gpu" not in options:
        parameters["gpus_per_node"] = 1
    for name, value in pairs_of(options).items():
        parameters[name] = value
        with suppress(ValueError):  # numbers, booleans and lists
            parameters[name] = json.loads(value)
    folder = work_dir() / "slurm"
    executor = submitit.AutoExecutor(folder, "slurm", slurm_max_num_timeout=100)
    executor.update_parameters(**parameters)
    return executor


def _wait() -> None:
    """Until no job of this work folder is queued. Submitit's own wait needs Slurm's accounting."""
    while True:
        queue = subprocess.run(["squeue", "--me", "--format=%o"], stdout=subprocess.PIPE, text=True)
        if not queue.returncode and str(work_dir() / "slurm") not in queue.stdout:
            return
        time.sleep(_POLL_SECONDS)


def run_on_slurm(study: Study, options: str) -> None:
    """Prepare the data in one job, and then make each missing run in a job of an array."""
    os.environ[NO_LOCKS] = "1"  # each job has work of its own
    jobs, needs_gpu = study.jobs(), study.profile.needs_gpu
    try:
        executor = _executor(options, needs_gpu)
    except (AssertionError, NameError, RuntimeError, ValueError) as error:
        raise InputError(f"--slurm: {error}") from error

    def submit(step: Any, tasks: dict[str, list]) -> None:
        try:
            with executor.batch():
                sent = [executor.submit(_Task(), step, own, needs_gpu) for own in tasks.values()]
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"Slurm refused the jobs: {error}") from error
        logs = dict(zip(tasks, (job.paths.stdout for job in sent), strict=True))
        print(*(f"Submitted {name}: {log}" for name, log in logs.items()), sep="\n", flush=True)
        _wait()
        failed = [
            f"{name} (see {logs[name]})"
            for name, job in zip(tasks, sent, strict=True)
            if not job.paths.result_pickle.exists() or job.exception()
        ]
        if failed:
            raise InputError(f"Failed: {', '.join(failed)}. The same command submits them again.")

    _wait()  # for the jobs of a command that was cut off
    data = fingerprints(jobs)
    missing = [job for job in jobs if not runner.is_finished(job, data)]
    specs = {spec for job in missing for spec in job.specs if not names.is_prepared(spec.dataset)}
    if not all(any(work_dir().glob(f"prepared/*-{data[spec][:10]}.h5")) for spec in specs):
        submit(runner.prepare, {"the data's preparation": missing})
    if missing:
        submit(runner.train, {job.folder(data).name: [job] for job in missing})
