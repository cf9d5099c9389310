"""Checks and locks a job's output, and runs the job where its options say."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from distgnn import outputs, progress
from distgnn.errors import UserError
from distgnn.launch import asking, embedded, joined, network, torchrun
from distgnn.launch.job import Job, Prediction, Result, Training
from distgnn.locks import LOCK, sole_file
from distgnn.objects import Place, locate
from distgnn.store.format import EXAMPLES, TABLES, Store, is_store, open_store
from distgnn.training import devices, run
from distgnn.training.options import Hardware, PredictOptions, TrainOptions
from distgnn.training.recipe import recipe


def launch(hardware: Hardware, prepared: AbstractContextManager[Job | Result]) -> Result:
    """`prepared` gives the job, or its result if it has finished before."""
    if network.torchrun_rank() is not None:
        return torchrun.run(hardware, prepared)
    with prepared as job:
        if not isinstance(job, Job):
            return job
        hardware = job.hardware
        if hardware.address:
            return joined.run(job, hardware.address)
        embedded.check_workers(hardware.workers)
        device = devices.choose(hardware.device, hardware.workers)
        if hardware.workers > 1:
            return embedded.run(job, device)
        return job.work(job.seat("", 1, device))


@contextmanager
def training(source: Place, out: Place, options: TrainOptions) -> Iterator[Job | Result]:
    store, folder = open_store(source), out.absolute()
    with run.claimed(out, store, recipe(options, store), options.overwrite) as record:
        if record.result:
            progress.say(f"{out} has finished already. Raise --epochs to go on, or add --overwrite")
        yield record.result or Training(
            _suited(options, store),
            store,
            folder,
            folder / LOCK,
            record,
            options.checkpoint_seconds,
            options.factory,
        )


@contextmanager
def prediction(
    folder: Place, out: Place, options: PredictOptions, given: dict[str, Any]
) -> Iterator[Prediction]:
    """`given` has those of `nodes`, `edges`, `ids` and `pairs` that are."""
    record = run.read_run(folder)
    store = _store_of(record, options.store)
    if not record.result and (folder / run.MODEL).exists():
        progress.say(f"{folder} has not finished training, so this is its best model so far")
    if options.model and not record.recipe.architecture.form:
        raise UserError(f"{folder} holds a built-in model. Leave out --model.")
    arrives = "nodes" in given or ("edges" in given and record.structural)
    if "ids" in record.recipe.architecture.traits and (store.view or arrives):
        raise UserError(
            "This model reads the stored ids of its own store, as an embedding of each node does, "
            "so it cannot predict new nodes or another store. Train it on a store that has them."
        )
    hardware, asked = _suited(options, store), asking.asked(record, store, options, given)
    if asked.around:
        if network.torchrun_rank() is not None:
            raise UserError("--nodes, --edges and --ids need one process. Run it without torchrun.")
        if options.workers > 1 or options.address or options.device == "cuda":
            progress.say("Chosen nodes are predicted in this process, on the CPU")
        hardware = replace(hardware, workers=1, address=None, device="cpu")
    with result_file(out, options.overwrite) as lock:
        yield Prediction(
            hardware,
            store,
            folder.absolute(),
            lock,
            out.absolute(),
            options.embeddings,
            options.model,
            asked,
        )


@contextmanager
def embedding(folder: Place, out: Place, options: PredictOptions, count: int) -> Iterator[Job]:
    """The prediction of whose embeddings `count` communities are to be made."""
    with prediction(folder, out, options, {}) as job:
        manifest, of_graphs = job.store.manifest, job.asked.about == "graphs"
        if count > (rows := manifest.examples["graph"].file.rows if of_graphs else manifest.nodes):
            raise UserError(f"--count {count:,} is more than the {rows:,} rows. Choose fewer.")
        yield job


def result_file(out: Place, overwrite: bool) -> AbstractContextManager[Place]:
    """As `sole_file`. Not even `overwrite` lets it spoil a run or a store."""
    outputs.check_name(out)
    if out.is_dir():
        raise UserError(f"The result is one file, and {out} is a folder. Choose another --out.")
    place = out.resolve() if isinstance(out, Path) else out
    if run.is_own(place.name) and run.is_run(place.parent):
        raise UserError(f"{out} is one of the run's own files. Choose another --out.")
    if (folder := place.parent).name in (*TABLES, *EXAMPLES.values()) and is_store(folder.parent):
        raise UserError(f"{folder} holds a store's own files. Choose another --out.")
    return sole_file(out, overwrite)


def _store_of(record: run.Run, moved: str | Place | None) -> Store:
    folder = locate(moved or record.store)
    if not moved and not is_store(folder):
        raise UserError(f"The run's store is not at {folder}. Say where it is with --store.")
    store = open_store(folder)
    if store.fingerprint == record.fingerprint:
        return store
    if not moved:
        raise UserError(
            f"{folder} is not the store that this run was trained on. "
            "To predict on it all the same, or on another, name it with --store."
        )
    progress.say(f"{folder} is another store, and its features are scaled as in training")
    if record.scaling.edge and not store.manifest.weighted:
        progress.say("The model was trained with edge weights, and here each edge weighs the mean")
    reads_edges = record.recipe.architecture.edge_inputs
    return store.read_as(record if reads_edges else replace(record, edge_features=None))


def _suited(hardware: Hardware, store: Store) -> Hardware:
    if store.manifest.entries is None:
        return hardware
    if hardware.device == "cuda":
        raise UserError(f"{store.folder} has sparse features, which need --device cpu.")
    return replace(hardware, device="cpu")
