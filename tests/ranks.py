"""A standing gloo group on loopback, whose ranks can be dealt out to hosts anew for each call.

The ranks see what torchrun would show them, so the verbs run in them unchanged. What they
call must be importable, so it is here and not in a test module.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

from torch import distributed

import distgnn
from distgnn import group
from distgnn.child import Child
from distgnn.sampling import chances
from distgnn.store import placement
from distgnn.store.format import open_store


def _join(folder, rank, size, backend):
    distributed.init_process_group(
        backend, init_method=f"file://{folder}/meeting", rank=rank, world_size=size
    )


def _call(environment, patches, function, args, options):
    os.environ.update(environment)
    with ExitStack() as stack:
        for name, value in patches.items():
            stack.enter_context(mock.patch(name, value))
        return function(*args, **options)


@contextmanager
def ranks(folder, size, kernels, backend="gloo"):
    """Yields `call(hosts, function, ...)`, which lists the results. `hosts` has each rank's."""
    for host in range(size):
        (folder / str(host)).mkdir()
        (folder / str(host) / "kernels").symlink_to(kernels)

    def call(hosts, function, *args, patches=(), **options):
        def one(rank):
            environment = {
                "TORCHELASTIC_RUN_ID": "test",
                "RANK": rank,
                "LOCAL_RANK": 0,
                "WORLD_SIZE": size,
                "GROUP_RANK": hosts[rank],
                "LOCAL_WORLD_SIZE": hosts.count(hosts[rank]),
                "DISTGNN_CACHE": folder / str(hosts[rank]),
            }
            environment = {name: str(value) for name, value in environment.items()}
            return children[rank].call(_call, environment, dict(patches), function, args, options)

        return list(pool.map(one, range(size), timeout=120))

    with ThreadPoolExecutor(size) as pool, ExitStack() as stack:
        loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        children = [stack.enter_context(Child("rank", loopback)) for _ in range(size)]
        list(pool.map(lambda n: children[n].call(_join, folder, n, size, backend), range(size)))
        yield call


def files_read(store, run, memory):
    seen = []
    sys.addaudithook(lambda event, args: event == "open" and seen.append(str(args[0])))
    distgnn.train(store, run, memory=memory, epochs=1, hidden=16, device="cpu")
    return [
        int(name[-26:-21]) for name in seen if name.startswith(str(store)) and "-" in name[-22:]
    ]


def estimated_and_held(store, memory, fanouts, batch):
    found = []

    def likely(graph):
        found.append(chances.in_training(graph, graph.nodes_in("train"), fanouts, batch, False))
        return found[0]

    graph = placement.place(open_store(store), os.environ["GROUP_RANK"], memory, likely).graph
    return found[0].row.numpy(), (graph.features.row_of >= 0).numpy(), graph.peers.owned


def two():
    return 2


def train_with_ddp_alone(*args, **options):
    """A lone worker has no use for DDP. Told that it has company, it doubles its gradients."""
    company = SimpleNamespace(
        size=two, combine=group.combine, total=group.total, from_all=group.from_all
    )
    with mock.patch("distgnn.training.trainer.group", company):
        return distgnn.train(*args, **options)


def one_on_the_first_host():
    return int(os.environ["GROUP_RANK"] == "0")
