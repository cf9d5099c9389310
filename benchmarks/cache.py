"""Counts the feature rows that hosts fetch in an epoch, under each way of choosing their caches.

    python benchmarks/cache.py store

Each host is a process with one worker and every edge. The standard recipe is sampled, and nothing
is trained. distgnn's own figure is what its meter reads while the rows really travel. The others
are counted on the same batches.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import distributed

from distgnn import group, progress
from distgnn.sampling import chances, schedule
from distgnn.sampling.sampler import Sampler
from distgnn.store import budget
from distgnn.store.format import open_store
from distgnn.store.graph import Graph
from distgnn.store.peers import Peers
from distgnn.store.placement import place

FANOUT, BATCH, EARLIER_EPOCHS = (15, 10, 5), 1024, 3


def steps_of(graph: Graph, epoch: int) -> list[tuple[int, torch.Tensor]]:
    steps = schedule.by_nodes(graph.nodes_in("train"), BATCH, 0, epoch)
    return [(epoch * len(steps) + k, step.seeds) for k, step in enumerate(steps)]


def reads(graph: Graph, epoch: int) -> np.ndarray:
    """In how many of an epoch's steps this host reads each row."""
    sampler, counts = Sampler(graph, FANOUT), np.zeros(graph.num_nodes, np.int64)
    for number, seeds in steps_of(graph, epoch):
        first = sampler.sample(seeds, number).blocks[0]
        # An index that is repeated is incremented once.
        counts[torch.cat([first.indices, first.dst_ids]).numpy()] += 1
    return counts


def host(rank: int, args: argparse.Namespace, meeting: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{meeting}", world_size=args.hosts, rank=rank)
    store = open_store(args.store)
    manifest, whole = store.manifest, Graph.open(store)
    owned = Peers(str(rank), manifest.shard_starts).owned
    others = np.r_[: owned.start, owned.stop : manifest.nodes]
    earlier = sum(reads(whole, epoch) for epoch in range(EARLIER_EPOCHS))[others]
    counts = reads(whole, EARLIER_EPOCHS)[others]
    for share in args.shares:
        rows = int(share * manifest.nodes / args.hosts)
        memory = budget.needed(manifest, range(len(owned) + rows), manifest.edges)
        with progress.redirect(lambda _: None):
            graph = place(
                store,
                str(rank),
                memory,
                lambda part: chances.in_training(
                    part, part.nodes_in("train"), FANOUT, BATCH, False
                ),
            ).graph
        sampler = Sampler(graph, FANOUT)
        for number, seeds in steps_of(graph, EARLIER_EPOCHS):
            sampler.sample(seeds, number)
        found = {
            "no cache": counts.sum(),
            "by degree": counts[np.argsort(-whole.degree.numpy()[others])[rows:]].sum(),
            "by counting earlier epochs": counts[np.argsort(-earlier)[rows:]].sum(),
            "distgnn": graph.peers.meter.take()["remote_rows"],
        }
        totals = group.total([float(value) for value in found.values()])
        if rank == 0:
            print(f"Remote rows an epoch, with {rows:,} cached on each of {args.hosts} hosts")
            for name, value in zip(found, totals, strict=True):
                print(f"  {name:28}{value:12,.0f}", flush=True)
    distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("--hosts", type=int, default=4)
    parser.add_argument(
        "--shares",
        type=float,
        nargs="+",
        default=[0.2, 0.8],
        help="the rows of all caches together, over the graph's",
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(host, (args, f"{folder}/meeting"), args.hosts)


if __name__ == "__main__":
    main()
