"""The user's own models give what their libraries give on the whole graph."""

import copy
import runpy
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from graphs import dense_adjacency, open_graph, outcome, read_store
from own_models import PYG, gcn
from torch_geometric import nn as pyg
from torch_geometric.data import Data

import distgnn
from distgnn import UserError
from distgnn.interop import with_pyg
from distgnn.nn.layers import GCNLayer
from distgnn.sampling.sampler import Sampler

ROOT = Path(__file__).parent.parent
QUICK = {"max_steps": 3, "device": "cpu", "threads": 1}


def whole(store):
    """The scaled features and the edges, by stored id."""
    edges = read_store(store)[1]
    return open_graph(store).features.own.clone(), torch.tensor([edges["src"], edges["dst"]])


def assert_predicts(run, logits):
    distgnn.predict(run, run / "p.parquet", device="cpu", model=getattr(logits, "maker", None))
    found = pq.read_table(run / "p.parquet")["probability"].to_numpy()
    np.testing.assert_allclose(found, logits.softmax(1).amax(1).detach(), atol=1e-5)


def dgl_stack(*layers):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(layers)

        def forward(self, blocks, x):
            for layer, block in zip(self.layers, blocks, strict=False):
                x = layer(block, x).flatten(1).tanh()
            return x

    return Net()


@pytest.mark.parametrize("name", PYG)
def test_a_pyg_model_predicts_as_on_the_whole_graph(name, store, tmp_path, monkeypatch):
    monkeypatch.setattr(with_pyg, "PIECE", 500)
    distgnn.train(store, tmp_path, model=PYG[name], **QUICK)
    model, (x, edges) = distgnn.load(tmp_path, PYG[name]), whole(store)
    logits = model(Data(x, edges)) if name == "appnp" else model(x, edges)
    logits.maker = PYG[name]
    assert_predicts(tmp_path, logits)
    assert model.classes == [0, 1, 2]
    hops = {
        "by hand": 1,
        "edge conv": 1,
        "chebyshev": 1,
        "lazy sage": 2,
        "gat": 2,
        "sgc": 2,
    }
    hops = (hops | {"jumping gin": 2}).get(name, 3)
    assert distgnn.inspect(tmp_path)["recipe"]["layers"] == hops


@pytest.mark.parametrize("kind", ["gcn", "gat", "sage", "by hand"])
def test_a_dgl_model_predicts_as_on_the_whole_graph(kind, store, tmp_path):
    dgl = pytest.importorskip("dgl")

    class ByHand(torch.nn.Linear):
        def forward(self, block, x):
            block.srcdata["h"] = super().forward(x)
            block.update_all(dgl.function.copy_u("h", "m"), dgl.function.max("m", "out"))
            return block.dstdata["out"]

    layer = {
        "gcn": dgl.nn.GraphConv,
        "gat": lambda a, b: dgl.nn.GATConv(a, b, 1),
        "sage": lambda a, b: dgl.nn.SAGEConv(a, b, "pool"),
        "by hand": ByHand,
    }[kind]

    def make(inputs, outputs):
        return dgl_stack(layer(inputs, 3), layer(3, 3), layer(3, outputs))

    distgnn.train(store, tmp_path, model=make, **QUICK)
    x, edges = whole(store)
    graph = dgl.graph(tuple(edges), num_nodes=len(x))
    graph = dgl.add_self_loop(graph) if kind in ("gcn", "gat") else graph
    logits = distgnn.load(tmp_path, make)([graph] * 3, x)
    logits.maker = make
    assert_predicts(tmp_path, logits)


@pytest.mark.parametrize("graph", ["store", "weighted"])
@pytest.mark.parametrize("library", ["pyg", "dgl", "dgl copies", "pyg data", "dgl blocks"])
def test_a_stock_gcn_layer_is_not_normalised_by_sampled_degrees(library, graph, request):
    """Ours is checked against the dense formula, so it serves as the answer on a sample."""
    folder, ours = request.getfixturevalue(graph), GCNLayer(12, 5)
    options = {"fanout": 2, "batch_size": 30}
    batch = next(iter(distgnn.Loader(folder, **options)))
    if library.startswith("pyg"):
        layer = model = pyg.GCNConv(12, 5, normalize=library == "pyg")
        layer.lin.weight.data = ours.weight[0].T
    else:
        norm = "none" if library == "dgl blocks" else "both"
        model = dgl_stack(layer := pytest.importorskip("dgl").nn.GraphConv(12, 5, norm))
        layer.weight.data = ours.weight[0]
    if library == "dgl copies":
        layer.register_forward_pre_hook(lambda _, args: (args[0].int(), args[1]))
    if library == "pyg data":
        data = next(iter(distgnn.Loader(folder, form="pyg", **options)))
        found = layer(data.x, *data.gcn())[: data.batch_size]
    elif library == "dgl blocks":
        _, _, (block,) = next(
            iter(distgnn.Loader(folder, form="dgl", self_loops=True, gcn=True, **options))
        )
        found = layer(block, block.srcdata["feat"], edge_weight=block.edata["gcn"])
    else:
        found = distgnn.adapt(model, 12)(batch.blocks, batch.x)
    expected = ours(batch.blocks[0], batch.x)
    torch.testing.assert_close(
        found, expected.tanh() if library in ("dgl", "dgl copies") else expected
    )


@pytest.mark.parametrize("name", ["residual", "appnp", "lazy sage"])
def test_a_seed_s_result_does_not_depend_on_the_other_seeds(name, store):
    sampler = Sampler(open_graph(store), [3, 2, 2][: 2 if "sage" in name else 3], copies=True)
    model, seeds = distgnn.adapt(PYG[name](12, 3), 12), torch.arange(60, dtype=torch.int32)
    together = model(*sampler.sample(seeds, 5))
    apart = [model(*sampler.sample(part, 5)) for part in (seeds[:0], seeds[:7], seeds[7:])]
    torch.testing.assert_close(torch.cat(apart), together)


def test_layers_get_their_own_blocks_only_where_that_changes_nothing(store):
    batch = next(iter(distgnn.Loader(store, fanout=(3, 3, 3))))
    plans = {}
    for name in ("gcn", "residual", "batch norm", "dropped edges", "appnp"):
        model = distgnn.adapt(PYG[name](12, 3), 12)
        model(batch.blocks, batch.x)
        plans[name] = model.plans[3, True] and model.plans[3, True].shrinks
    assert list(plans.values()) == [True, False, False, None, None]


def test_batch_norm_counts_only_the_rows_that_a_layer_computes(store):
    batch, model = (
        next(iter(distgnn.Loader(store, fanout=(2, 2, 2), batch_size=5))),
        PYG["batch norm"](12, 3),
    )
    distgnn.adapt(model, 12)(batch.blocks, batch.x)
    rows = distgnn.adapt(model.convs[0], 12)(batch.blocks[:1], batch.x).relu()
    torch.testing.assert_close(model.norm.module.running_mean, 0.1 * rows.mean(0))


class Embedded(torch.nn.Module):
    def __init__(self, outputs, num_nodes):
        super().__init__()
        self.table, self.conv = torch.nn.Embedding(num_nodes, 4), pyg.SAGEConv(4, outputs)

    def forward(self, data):
        return self.conv(self.table(data.n_id), data.edge_index)


@pytest.mark.parametrize(
    ("make", "trait"),
    [
        (Embedded, "stored ids"),
        (PYG["chebyshev"], "whole batch"),
        (PYG["graph norm"], "whole batch"),
    ],
)
def test_a_model_that_reads_more_than_its_hops_predicts_listed_nodes_alike(
    make, trait, store, tmp_path, capsys
):
    distgnn.train(store, tmp_path, model=make, **QUICK)
    assert trait in capsys.readouterr().err
    found = []
    for ids in (None, [250, 3, 77]):
        distgnn.predict(tmp_path, tmp_path / "p", model=make, ids=ids, overwrite=True, device="cpu")
        found.append(pq.read_table(tmp_path / "p").to_pandas().set_index("id")["probability"])
    np.testing.assert_allclose(found[1], found[0][ids], atol=1e-6)
    if make is Embedded:
        with pytest.raises(UserError, match="cannot predict new nodes"):
            distgnn.predict(tmp_path, tmp_path / "q", model=make, nodes={"id": [300]})


def test_a_deep_pyg_model_trains_on_fewer_hops_and_batch_norm_on_one_row(store, tmp_path):
    assert distgnn.train(store, tmp_path / "a", model=PYG["appnp"], fanout=3, **QUICK)["steps"] == 3
    assert distgnn.inspect(tmp_path / "a")["recipe"]["layers"] == 3
    last = torch.nn.BatchNorm1d(3)
    make = pyg.Sequential("x, edge_index", [(pyg.SAGEConv(12, 3), "x, edge_index -> x"), last])
    assert distgnn.train(store, tmp_path / "b", model=make, batch_size=1, **QUICK)["steps"] == 3


def test_changed_layers_and_a_wrong_number_of_hops_are_noticed(store, tmp_path, capsys):
    mean, largest = (pyg.SAGEConv(12, 3, aggr) for aggr in ("mean", "max"))
    distgnn.train(store, tmp_path, model=mean, **QUICK)
    with pytest.raises(UserError, match="with the layers"):
        distgnn.train(store, tmp_path, model=largest, **QUICK)
    distgnn.load(tmp_path, largest)
    assert "not as they were in training" in capsys.readouterr().err
    with pytest.raises(UserError, match="reads 1 hops, and the batch has 2"):
        distgnn.adapt(mean, 12)(*next(iter(distgnn.Loader(store)))[:2])


def test_a_resumed_run_with_dropout_equals_an_unbroken_one(store, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    options = {"model": "examples.pyg_model:GCN", "hidden": 8, "batch_size": 40, **QUICK}
    for run, steps in [("whole", 6), ("parts", 3), ("parts", 6)]:
        distgnn.train(store, tmp_path / run, **options | {"max_steps": steps})
    torch.testing.assert_close(outcome(tmp_path / "parts"), outcome(tmp_path / "whole"))
    with pytest.raises(UserError, match=r"hidden=8.*not .*hidden=9"):
        distgnn.train(store, tmp_path / "parts", **options | {"hidden": 9})


@pytest.mark.parametrize("model", ["dgl_model:SAGE", "pyg_model:GCN"])
def test_the_example_models_learn(model, store, tmp_path, monkeypatch):
    pytest.importorskip("dgl" if "dgl" in model else "torch_geometric")
    monkeypatch.chdir(ROOT)
    options = {"hidden": 16, "lr": 0.03, "epochs": 12, "device": "cpu", "threads": 1}
    result = distgnn.train(store, tmp_path, model=f"examples.{model}", **options)
    assert result["metrics"]["test"]["accuracy"] > 0.8
    distgnn.predict(tmp_path, tmp_path / "p.parquet", embeddings=True, device="cpu")
    embeddings = np.stack(pq.read_table(tmp_path / "p.parquet")["embedding"].to_pylist())
    assert embeddings.shape == (300, 16)
    assert type(distgnn.load(tmp_path)).__name__ == model.split(":")[1]


def test_the_example_loop_learns(store):
    torch.manual_seed(0)
    assert runpy.run_path(str(ROOT / "examples/custom_loop.py"))["main"](store) > 0.8


def test_a_model_object_is_where_training_starts_and_stays_as_it_was(store, tmp_path):
    before = copy.deepcopy((model := gcn(12, 3)).state_dict())
    distgnn.train(store, tmp_path, model=model, lr=1e-6, **QUICK)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    trained = distgnn.load(tmp_path, model).state_dict()
    torch.testing.assert_close(trained, before, rtol=0, atol=1e-4)
    with pytest.raises(UserError, match="no name by which to import"):
        distgnn.load(tmp_path)
    with pytest.raises(UserError, match="do not fit the model: Missing key"):
        distgnn.load(tmp_path, PYG["lazy sage"])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("models.py", {}, "sage, gin, mpnn or package.module:factory"),
        ("no_such_module:Net", {}, "cannot be imported: No module named"),
        ("own_models:nothing", {}, "cannot be imported"),
        ("own_models:gcn", {"fanout": (5, 5, 5, 5)}, "reads 3 hops, but --fanout"),
        ("own_models.py:gcn", {}, "Leave .py out"),
        ("own_models:gcn", {"hidden": 5}, "no parameter for --hidden"),
        ("own_models:gcn", {"precision": "bf16"}, "built-in"),
        (lambda a, width, b: None, {}, "needs the argument 'width'"),
        (lambda: 3, {}, "makes a int, not"),
        (lambda: gcn(12, 7), {}, r"returns \(35, 7\) .* 3 classes"),
        (lambda: gcn(5, 3), {}, r"own_models.py, line \d+\): RuntimeError: .*mat1"),
    ],
)
def test_a_model_that_cannot_train_is_refused_with_the_cause(
    model, options, message, store, tmp_path
):
    with pytest.raises(UserError, match=message):
        distgnn.train(store, tmp_path / "run", model=model, **options)
    assert not (tmp_path / "run" / "run.json").exists()


@pytest.mark.parametrize("sampler", ["neighbor", "cluster"])
def test_the_loader_s_forms_hold_real_edges_rows_and_labels(sampler, store):
    pytest.importorskip("dgl")
    (x, _), edges, nodes = whole(store), dense_adjacency(store), read_store(store)[0]
    labels, options = torch.tensor(nodes["label"]), {"sampler": sampler, "fanout": (4, 3)}
    ours, *others = (
        distgnn.Loader(store, "valid", form=form, batch_size=20, **options)
        for form in ("blocks", "dgl", "pyg")
    )
    seen = []
    for batch, (inputs, seeds, blocks), data in zip(ours, *others, strict=True):
        seen += seeds.tolist()
        assert seeds.equal(batch.nodes) and seeds.equal(data.n_id[: data.batch_size])
        assert blocks[0].srcdata["feat"].equal(x[inputs]) and data.x.equal(x[data.n_id])
        assert blocks[-1].dstdata["label"].equal(labels[seeds]) and batch.y.equal(labels[seeds])
        assert len(data.n_id.unique()) == len(data.n_id)
        assert data.y.equal(labels[data.n_id])
        assert edges[*data.n_id[data.edge_index].flip(0)].all()
        for block, own in zip(blocks, batch.blocks, strict=True):
            src, dst = block.edges()
            assert edges[block.dstdata["_ID"][dst], block.srcdata["_ID"][src]].all()
            assert block.num_edges() == own.num_edges
    assert sorted(seen) == [k for k, split in enumerate(nodes["split"]) if split == "valid"]
    assert ours.ids.to_pylist() == nodes["id"]
    assert [node for batch in ours for node in batch.nodes.tolist()] != seen
