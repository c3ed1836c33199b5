"""What mixing costs: the scheduler, `plan`, and each example's mixture against its tasks alone."""

import random
import tempfile
import time
from collections import Counter
from itertools import islice
from pathlib import Path

import torch
from measure import HERE, SEQLOOM, run

from seqloom.infra.places import Place
from seqloom.schedulers.mixture import Mixer, Mixture
from seqloom.schedulers.policies import POLICIES
from seqloom.trainers.job import Job, RunFolder
from seqloom.trainers.loop import Loop
from seqloom.trainers.machine import tuned
from seqloom.trainers.ranks import Ranks
from seqloom.workflows.experiment import load_experiment
from seqloom.workflows.plan import make_plan
from seqloom.workflows.prepare import prepared_set

EXAMPLES = HERE.parent / "examples"
MIXTURES = "parse_translate", "translate_caption", "translate_unsupervised", "multilingual", "domains"
TASKS, SCHEDULED_UPDATES = 100, 1_000_000
ROUNDS, ROUND_UPDATES = 6, 24


def scheduler() -> None:
    rng = random.Random(0)
    alphas = {f"t{n}": round(10 ** rng.uniform(-2, 0), 4) for n in range(TASKS)}
    sizes = {task: rng.randint(1000, 100_000) for task in alphas}
    ramp = {"at": 1, "ramp": True, "alphas": dict.fromkeys(alphas, 1)}
    for name in POLICIES:
        policy = POLICIES.validate({"policy": name, **({"stages": [ramp]} if name == "stages" else {})})
        began = time.perf_counter()
        mixture = Mixture(
            alphas=alphas, reference="t0", budget=SCHEDULED_UPDATES, in_total=True, policy=policy, epoch_updates=sizes
        )
        for number, task in enumerate(mixer := Mixer(mixture, {}, None), 1):
            mixer.report(task, number**-0.1)
        seconds = (time.perf_counter() - began) / SCHEDULED_UPDATES
        print(f"{name}, {TASKS} tasks: {seconds * 1e6:.1f} microseconds an update")


def plan(folder: Path) -> None:
    command = [*SEQLOOM, "plan", EXAMPLES / "translate_unsupervised.yaml", f"output={folder}"]
    run(command, folder)
    for more in [], ["mix.order=random"], ["mix.policy=adaptive"]:
        seconds = run([*command, "train.updates=1000000000", *more], folder).seconds
        print(f"plan, a billion updates {more}: {seconds:.1f} s")


def loop(example: str, folder: Path, overrides: dict[str, object]) -> Loop:
    experiment = load_experiment(EXAMPLES / f"{example}.yaml", {"output": folder, **overrides})
    prepared = prepared_set(experiment, None)
    made, nowhere = make_plan(experiment, prepared), RunFolder(Place.of(folder / "unsaved"))
    job = Job(
        folder=nowhere, prepared=prepared, blueprint=made.blueprint, mixture=made.mixture, settings=experiment.train
    )
    return Loop(job, Ranks(torch.device("cpu")))


def timed(trainer: Loop, tasks: list[str]) -> float:
    began = time.perf_counter()
    for task in tasks:
        trainer.update(task, 1)
    return time.perf_counter() - began


def mixture_against_its_tasks(example: str, folder: Path) -> None:
    """Both sides train on the same batches, in turns, so that the machine's drift falls on both."""
    mixed = loop(example, folder, {})
    alone = {
        task: loop(
            example,
            folder,
            {f"tasks.{other}.alpha": 0 for other in mixed.tasks if other != task} | {"train.reference": task},
        )
        for task in mixed.tasks
    }
    for task in mixed.tasks:
        timed(mixed, [task] * 2), timed(alone[task], [task] * 2)
    order, together, apart = iter(mixed.mixer), 0.0, 0.0
    for _ in range(ROUNDS):
        tasks = list(islice(order, ROUND_UPDATES))
        together += timed(mixed, tasks)
        apart += sum(timed(alone[task], [task] * count) for task, count in Counter(tasks).items())
    print(f"{example}: the mixture has {apart / together:.1%} of the speed of its tasks alone")


if __name__ == "__main__":
    scheduler()
    with tempfile.TemporaryDirectory() as scratch, tuned():
        plan(Path(scratch))
        for name in MIXTURES:
            mixture_against_its_tasks(name, Path(scratch))
