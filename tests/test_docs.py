"""The examples of the docs run as written, page by page, and their links lead somewhere."""

import re
import shlex
import shutil
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import distgnn
from distgnn.launch import api, cli
from distgnn.nn.architecture import KINDS
from distgnn.options import parse
from distgnn.partitioner.options import GenerateOptions
from distgnn.training.options import TrainOptions

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
NOT_RUN = {
    "cluster.md": "a cluster",
    "kubernetes.md": "a cluster",
    "submit.md": "a cluster",
    "gpu.md": "a GPU",
    "performance.md": "large graphs",
}
"""What the examples of these pages need. They are only parsed."""
DOWNLOADS = {
    "distgnn partition ogbn-products --out products-store",
    "distgnn train products-store --out run --config configs/products-sage.toml",
}
"""So are these."""

NAMES = ["ann", "bob", "cy", *(f"user{number}" for number in range(3, 60))]
PAIRS = [(name, NAMES[at - step]) for at, name in enumerate(NAMES) for step in (1, 4)]


def table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]).lstrip() + "\n"


SOURCE = {
    "edges.csv": table("src,dst", PAIRS),
    "nodes.csv": table(
        "id,age,income,label", ((name, 20 + at, at**2, at % 3) for at, name in enumerate(NAMES))
    ),
}
ARRIVALS = {"new_nodes.csv": "id,age,income\neve,38,47000\n", "new_edges.csv": "src,dst\neve,ann\n"}
MUTAG = {
    "MUTAG/MUTAG_A.txt": table("", ((node, node + 1) for node in range(1, 60, 2))),
    "MUTAG/MUTAG_graph_indicator.txt": table("", ([1 + node // 2] for node in range(60))),
    "MUTAG/MUTAG_graph_labels.txt": "1\n-1\n" * 15,
}
FILES = {
    "README.md": ARRIVALS,
    "commands.md": {"recipe.toml": 'model = "sage"\nfanout = [10, 5]\n'},
    "features.md": {"edges.csv": "src,dst\nann,bob\n"},
    "input.md": {
        **MUTAG,
        "ratings.csv": "1,2,5\n2,3,4\n3,1,1\n",
        "soc-sign-bitcoinotc.csv": "6,2,4,1289241911\n6,5,-2,1289241941\n1,15,4,1289243140\n",
        "payments.csv": "src,dst,amount,day,fraud\nann,bob,5,2024-03-04,0\nbob,cy,9,2024-03-05,1\n",
        "users.csv": "id,age\nann,31\nbob,45\ncy,27\n",
        "dataset/ogbg_molhiv/raw/edge.csv": "0,1\n0,1\n",
        "dataset/ogbg_molhiv/raw/num-node-list.csv": "2\n2\n",
        "dataset/ogbg_molhiv/raw/num-edge-list.csv": "1\n1\n",
        "dataset/ogbg_molhiv/raw/graph-label.csv": "0\n1\n",
    },
    "new-data.md": {**ARRIVALS, "labels.csv": "id,label\nann,buyer\nbob,seller\n"},
    "tasks.md": {
        **SOURCE,
        **MUTAG,
        "ratings.csv": table("src,dst,rating", ((*p, at % 5) for at, p in enumerate(PAIRS))),
        "pairs.csv": "src,dst\nann,cy\n",
    },
}
"""The files that a page names and does not show."""
EARLIER = {
    "layers.md": ["store"],
    "models.md": ["store"],
    "new-data.md": ["store", "run", "next_month", "features.parquet"],
    "report.md": ["run", "moved-store"],
    "tasks.md": ["store"],
}
"""What a page takes its reader to have made already."""


def blocks(page):
    """The language and the text of each block of code."""
    return re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text(), re.MULTILINE | re.DOTALL)


def examples(page):
    """Python blocks and commands in order, each with its kind."""
    for language, text in blocks(page):
        if language == "python":
            yield "python", text
        else:
            for line in re.findall(r"(?m)^(?:\$ )?(distgnn .*)", text.replace("\\\n", "")):
                yield "command", line


def words(command):
    return shlex.split(command, comments=True)[1:]


def shown_files(page):
    """The tables that stand side by side in a block, each under its file's name."""
    for _, text in blocks(page):
        names, *rows = text.splitlines()
        if re.fullmatch(r"(\w+\.[\w.]+ *)+", names):
            starts = [name.start() for name in re.finditer(r"\S+", names)]
            for name, start, stop in zip(names.split(), starts, [*starts[1:], None], strict=True):
                yield name, "\n".join(row[start:stop].strip() for row in rows).strip() + "\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def quickly(kind, values):
    """The options are checked as they are written, and then made small."""
    chosen = parse(kind, values)
    if kind is GenerateOptions:
        return parse(kind, {**values, "scale": 0.0001})
    if kind is not TrainOptions:
        return chosen
    narrow = {"hidden": 16} if chosen.model in (None, *KINDS) else {}
    return parse(kind, {**values, **narrow, "max_steps": 2, "workers": 1, "threads": 1})


@pytest.fixture(scope="module", autouse=True)
def brisk():
    """Spare what costs more than these small examples do: processes, threads and syncing."""
    here = SimpleNamespace(call=lambda function, *arguments: function(*arguments))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distgnn.partitioner.clustering.Child", lambda _: nullcontext(here))
        patch.setattr("distgnn.partitioner.clustering.threads.available", lambda: 1)
        patch.setattr("os.fsync", lambda _: None)
        patch.setattr(cli, "parser", cache(cli.parser))
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    import pandas as pd

    write(folder := tmp_path_factory.mktemp("earlier"), SOURCE)
    distgnn.partition(folder, folder / "store")
    distgnn.train(folder / "store", folder / "run", hidden=16, max_steps=2, threads=1)
    shutil.copytree(folder / "store", folder / "moved-store")
    features = pd.DataFrame({"id": NAMES, "age": np.arange(60) + 21, "income": np.arange(60)})
    features.to_parquet(folder / "features.parquet")
    distgnn.update(folder / "store", folder / "next_month", nodes=folder / "features.parquet")
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if p not in NOT_RUN and any(examples(p))])
def test_the_examples_run(page, earlier, tmp_path, monkeypatch, capsys):
    if any(re.search(r"\b(import|from) dgl", text) for _, text in examples(page)):
        pytest.importorskip("dgl")
    write(tmp_path, FILES.get(page, {}) | dict(shown_files(page)))
    for name in EARLIER.get(page, ()):
        copy = shutil.copytree if (earlier / name).is_dir() else shutil.copy
        copy(earlier / name, tmp_path / name)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(api, "parse", quickly)
    names = {"__name__": "__main__"}
    for kind, text in examples(page):
        if kind == "python":
            exec(compile(text, page, "exec"), names)
        elif text not in DOWNLOADS:
            assert cli.main(words(text)) == 0, text
    said = capsys.readouterr().err
    assert "has finished already" not in said
    for _, text in blocks(page):
        if text.startswith("$ "):
            assert set(text.replace("\\\n", "").splitlines()[1:]) <= set(said.splitlines())


def test_every_example_parses():
    found = [example for page in PAGES for example in examples(page)]
    assert {text for _, text in found} > DOWNLOADS
    assert NOT_RUN.keys() < PAGES.keys()
    for kind, text in found:
        if kind == "python":
            compile(text, "example", "exec")
        elif "command" in (typed := cli.read(words(text))):
            cli.read(typed["command"])


def test_every_flag_is_described():
    pages = "\n".join(path.read_text() for path in PAGES.values())
    for entry in cli.COMMANDS:
        for name in getattr(entry.options, "__dataclass_fields__", ()):
            assert f"`{cli.flag(name)}" in pages


def prose(path):
    return re.sub(r"(?ms)^```.*?^```", "", path.read_text())


def anchors(path):
    """As GitHub makes them of headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page, path in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(path)):
            target = path.parent / name if name else path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page, name, anchor))
    assert not broken


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*\]\(docs/(.*)\) \|", PAGES["README.md"].read_text())
    assert {"README.md", *listed} == PAGES.keys()
