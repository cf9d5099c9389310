"""The verbs, for Python and for the command line alike.

Each takes its command's options as keywords, and returns what `--json` prints. Each imports what
it needs when it is called, because importing torch alone takes seconds.
"""

import os
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from distgnn.errors import UserError
from distgnn.objects import locate
from distgnn.options import parse, read_config

Location = str | Path
Result = dict[str, Any]
DEMO_SCALE = 0.004


def _local(location: Location) -> Path:
    if not isinstance(path := locate(location), Path):
        raise UserError(f"Tables must be on a disk, and {path} is not. Give a local path.")
    return path


def _table(given: Any) -> Any:
    return _local(os.fspath(given)) if isinstance(given, str | os.PathLike) else given


def _held(options: dict[str, Any]) -> dict[str, Any]:
    """Take out the options that are given as data, and not as a path or as columns' names."""

    def is_name(name: str) -> bool:
        value = options.get(name)
        listed = value if name.endswith("features") and isinstance(value, list | tuple) else [value]
        return value is None or all(isinstance(item, str | os.PathLike) for item in listed)

    names = ["nodes", "graphs", "features", "label", "split", "weight"]
    names += ["edge_features", "edge_label", "edge_split"]
    return {name: options.pop(name) for name in names if not is_name(name)}


def generate(out: Location, **options: Any) -> Result:
    """Write a synthetic graph with the size and shape of ogbn-products."""
    from distgnn.folders import contents
    from distgnn.locks import sole_writer
    from distgnn.partitioner.options import GenerateOptions
    from distgnn.partitioner.synthetic import write_graph

    chosen, folder = parse(GenerateOptions, options), _local(out)
    with sole_writer(folder):
        if contents(folder):
            raise UserError(f"{folder} is not empty. Choose a new or empty folder as --out.")
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as staged:
            counts = write_graph(Path(staged), chosen.scale, chosen.seed)
            for path in sorted(Path(staged).iterdir(), reverse=True):
                path.rename(folder / path.name)
    return {**counts, "out": str(folder)}


def partition(source: Any, out: Location, **options: Any) -> Result:
    """Cluster a graph with METIS, and write it as a store of Parquet shards."""
    from distgnn.partitioner import pipeline
    from distgnn.partitioner.options import PartitionOptions

    held = _held(options)
    pipeline.partition(_table(source), locate(out), parse(PartitionOptions, options), held)
    return inspect(out)


def update(store: Location, out: Location, **options: Any) -> Result:
    """Give a store new features, labels or a new split, without clustering it again."""
    from distgnn.partitioner import updating
    from distgnn.partitioner.options import UpdateOptions

    held = _held(options)
    updating.update(locate(store), locate(out), parse(UpdateOptions, options), held)
    return inspect(out)


def inspect(folder: Location) -> Result:
    """Show a store's sizes, balance and cuts, or a run's settings and result."""
    from distgnn.partitioner.quality import describe
    from distgnn.store.format import open_store
    from distgnn.training.run import is_run, read_run, saved_steps, settings

    if not is_run(locate(folder)):
        return describe(open_store(locate(folder)))
    run = read_run(locate(folder))
    recipe, result = settings(run.recipe), run.result or {"steps": saved_steps(locate(folder))}
    return {"finished": bool(run.result), **result, "store": run.store, "recipe": recipe}


def train(store: Location, out: Location, config: Location | None = None, **options: Any) -> Result:
    """Train a model on a store, and keep the best one in a run folder."""
    from distgnn.launch import launcher
    from distgnn.training.options import TrainOptions

    chosen = parse(TrainOptions, {**(read_config(Path(config)) if config else {}), **options})
    return launcher.launch(chosen, launcher.training(locate(store), locate(out), chosen))


def predict(run: Location, out: Location, **options: Any) -> Result:
    """Write a run's prediction for nodes, pairs or graphs to a Parquet or Arrow file."""
    from distgnn.launch import launcher
    from distgnn.training.options import PredictOptions

    given = {name: options.pop(name, None) for name in ("nodes", "edges", "ids", "pairs")}
    asked = {name: _table(value) for name, value in given.items() if value is not None}
    if isinstance(ids := given["ids"], str) and not (ids and Path(ids).exists()):
        if re.fullmatch(r"[^,]*\.(csv|tsv|txt|gz|parquet)", ids):
            raise UserError(f"{ids} does not exist. Give --ids a file, or ids with commas between.")
        asked["ids"] = [item.strip() for item in ids.split(",")]
    chosen = parse(PredictOptions, options)
    return launcher.launch(chosen, launcher.prediction(locate(run), locate(out), chosen, asked))


def communities(folder: Location, out: Location, **options: Any) -> Result:
    """Write each node's community: a store's clusters, or those of a run's embeddings."""
    from distgnn.folders import cache_folder
    from distgnn.launch import launcher
    from distgnn.partitioner import communities as found
    from distgnn.store.format import open_store
    from distgnn.training.options import CommunityOptions, PredictOptions
    from distgnn.training.run import is_run

    chosen, place = parse(CommunityOptions, options), locate(folder)
    with launcher.result_file(locate(out), chosen.overwrite), ExitStack() as stack:
        if not is_run(place):
            tables = found.of_store(open_store(place))
            if chosen.count:
                raise UserError("--count is for a run. A store has the --clusters of `partition`.")
        elif not chosen.count:
            raise UserError("Say with --count how many communities to make of the embeddings.")
        else:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=cache_folder()))
            rest = {name: getattr(chosen, name) for name in ("store", "threads", "memory")}
            path, how = Path(scratch, "rows.arrow"), PredictOptions(embeddings=True, **rest)
            launcher.launch(how, launcher.embedding(place, path, how, chosen.count))
            tables = found.of_embeddings(path, chosen.count, chosen.seed)
        return {**found.write(tables, locate(out)), "out": str(locate(out).absolute())}


def report(run: Location, out: Location | None = None, **options: Any) -> Result:
    """Write a run's curves, times, results by class and embeddings as one HTML page."""
    from distgnn.reporting import page
    from distgnn.reporting.options import ReportOptions

    return page.publish(locate(run), locate(out) if out else None, parse(ReportOptions, options))


def load(run: Location, model: Any = None) -> Any:
    """A run's trained torch module, in evaluation mode, with its labels as `classes`.

    `model` makes the user's own model, if that cannot be imported by the name that it had.
    """
    from distgnn.interop.factory import Factory
    from distgnn.training.run import read_legend, read_run
    from distgnn.training.weights import load_model

    shape = read_run(folder := locate(run)).recipe.architecture
    loaded: Any = load_model(folder, shape, None if model is None else Factory.of(model))
    module = loaded.module if shape.form and not shape.head else loaded
    vars(module).setdefault("classes", read_legend(folder)["label"].to_pylist())
    return module


def demo(out: Location | None = None) -> Result:
    """Generate a small synthetic graph, partition it, train on 2 Ray workers, and predict."""
    from distgnn import progress

    with tempfile.TemporaryDirectory() as scratch:
        graph, store, run, predictions = (
            _local(out or scratch) / name
            for name in ("graph", "store", "run", "predictions.parquet")
        )
        progress.say("1/4 Generating a synthetic graph")
        generate(graph, scale=DEMO_SCALE)
        progress.say("2/4 Partitioning it with METIS")
        described = partition(graph, store)
        progress.say("3/4 Training a GCN on 2 Ray workers")
        recipe: Result = {"model": "gcn", "layers": 2, "batch_size": 128, "epochs": 10}
        result = train(store, run, workers=2, device="cpu", **recipe)
        progress.say("4/4 Predicting")
        predicted = predict(run, predictions, device="cpu")
    progress.say("Next, for your own graph: distgnn partition EDGES --nodes NODES --out STORE")
    summary = {name: described[name] for name in ("nodes", "edges", "shards", "clusters")}
    return {**summary, **result, "predictions": predicted["nodes"]}
