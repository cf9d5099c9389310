"""Real Ray clusters of several hosts on one machine. The process that uses them imports no Ray."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from distgnn.folders import cache_folder
from distgnn.launch.embedded import OBJECT_STORE, SETTINGS

HEAD = -1
"""The head's number, where a method takes a host's."""
PATIENCE = 120.0
_MARK = "DISTGNN_TEST_HOST"

_LOOPBACK = """
import json, os, sys
from ray.cluster_utils import Cluster

cluster = Cluster()
for line in sys.stdin:
    environment, options = json.loads(line)
    os.environ.update(environment)
    cluster.add_node(wait=False, **options)
    print(cluster.address, cluster.webui_url, file=open(int(sys.argv[1]), "w", closefd=False))
"""
_WAIT = """
import contextlib, json, os, sys, time, urllib.request

headers = {"Authorization": "Bearer " + os.environ["RAY_AUTH_TOKEN"]}
request = urllib.request.Request(sys.argv[1] + "/api/v0/nodes", headers=headers)
while True:
    with contextlib.suppress(OSError):
        nodes = json.load(urllib.request.urlopen(request))["data"]["result"]["result"]
        if {node["node_name"] for node in nodes if node["state"] == "ALIVE"} >= set(sys.argv[2:]):
            break
    time.sleep(0.1)
"""


def namespaces_work():
    """Whether this process may make namespaces, which takes root and iproute2."""
    words = ["unshare", "--net", "--mount", "--uts", "ip", "link", "add", "type", "bridge"]
    with suppress(FileNotFoundError):
        return subprocess.run(words, capture_output=True).returncode == 0
    return False


class Cluster:
    """A head with no CPUs and `hosts` hosts of `cpus` each, for the length of a `with` block.

    Without `namespaces`, all listen on loopback and share its address. With them, each has its own
    address on a bridge with no route out, which only `popen` and `run` can reach. `env` adds to
    every process's environment.

    Attributes:
        address, url, token: of the GCS, of the Jobs API, and for both.
        caches: each host's `DISTGNN_CACHE`, under `folder`.
    """

    def __init__(self, folder, hosts=3, cpus=2, namespaces=False, env=None):
        self.folder, self.cpus, self.namespaces = Path(folder).absolute(), cpus, namespaces
        self.caches = [self._cache(host) for host in range(hosts)]
        self.token = secrets.token_hex(32)
        self._added = env or {}
        self._children, self._spaces, self._nodes = [], {}, {}

    def __enter__(self):
        with ExitStack() as stack:
            # A socket's path may have 103 bytes, so Ray's folder cannot lie under `folder`.
            self._temporary = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))
            stack.push(self)
            # Without this file, Ray asks cloud metadata services where it runs.
            (self._temporary / "ray_bootstrap_config.yaml").write_text("{}")
            self.folder.mkdir(parents=True, exist_ok=True)
            if self.namespaces:
                self._switch = self._namespace("ip link add bridge up type bridge")
                self.address, self.url = f"{_ip(HEAD)}:6379", "http://127.0.0.1:8265"
            else:
                answers, far_end = os.pipe()
                self._answers = os.fdopen(answers)
                words = [sys.executable, "-c", _LOOPBACK, far_end]
                self._starter = self._spawn(words, self._environment(HEAD), pass_fds=[far_end])
                os.close(far_end)
            for host in range(HEAD, len(self.caches)):
                self._start(host)
            self._wait(range(HEAD, len(self.caches)))
            stack.pop_all()
        return self

    def __exit__(self, *_):
        self._kill(f"{self._temporary}:")
        for child in self._children:
            child.kill()
            with child:  # Closes its pipes.
                pass
        if hasattr(self, "_answers"):
            self._answers.close()
        shutil.rmtree(self._temporary)

    def popen(self, words, env=None, cwd=None, host=HEAD, **settings):
        """Start a command on the head. `env` adds variables, and removes those set to None."""
        merged = {**self._environment(host), "RAY_ADDRESS": self.address, **(env or {})}
        environment = {name: str(value) for name, value in merged.items() if value is not None}
        if self.namespaces:
            words = [*_enter(self._spaces[host]), "env", "-C", Path(cwd or ".").absolute(), *words]
        words = list(map(str, words))
        self._children.append(subprocess.Popen(words, env=environment, cwd=cwd, **settings))
        return self._children[-1]

    def run(self, words, timeout=PATIENCE, **settings):
        """As `popen`, but wait for the command, and return its status and output as text."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = self.popen(words, **{**pipes, **settings})
        output = process.communicate(timeout=timeout)
        return subprocess.CompletedProcess(words, process.returncode, *output)

    def processes(self, host):
        return _marked(self._mark(host))

    def kill_host(self, host):
        self._kill(self._mark(host))

    def unplug(self, host):
        """Cut a host's cable: its processes go on, and no peer is told."""
        if not self.namespaces:
            raise ValueError("Only a namespace has a cable.")
        self._ip_link(f"set port{self._spaces[host]} down")

    def start_host(self, host):
        """Put a new Ray node in a host's place, with the same address and cache.

        Ray may count the old node as alive for some seconds more, and place actors on it.
        """
        self.kill_host(host)
        self._start(host)
        self._wait([host])

    def _cache(self, host):
        return self.folder / _name(host)

    def _mark(self, host):
        return f"{self._temporary}:{host}:"

    def _environment(self, host):
        return {
            **{
                name: value
                for name, value in os.environ.items()
                if not name.startswith("RAY_") and not name.lower().endswith("_proxy")
            },
            **SETTINGS,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": str(int(self.namespaces)),
            "RAY_AUTH_TOKEN": self.token,
            "RAY_TMPDIR": str(self._temporary),
            "RAY_enable_worker_prestart": "0",
            "HOME": str(self._temporary),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "DISTGNN_CACHE": str(self._cache(host)),
            # A worker's title would overwrite the environment that `_marked` reads.
            "SPT_NOENV": "1",
            _MARK: self._mark(host),
            **self._added,
        }

    def _spawn(self, words, environment, **settings):
        """Start a process that ends with its input, and so with this one, however that ends."""
        with (self.folder / "cluster.log").open("a") as log:
            settings = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log, **settings}
            child = subprocess.Popen(
                list(map(str, words)), env=environment, start_new_session=True, **settings
            )
        self._children.append(child)
        return child

    def _namespace(self, setup):
        """The id of a process that holds new namespaces. Having no name, they end with it."""
        script = f"{setup} && ip link set lo up && echo && exec cat"
        words = ["unshare", "--net", "--mount", "--uts", "sh", "-c", script]
        holder = self._spawn(words, None, stdout=subprocess.PIPE, cwd=self._temporary)
        if not holder.stdout.readline():
            raise self._failure("No namespace could be made")
        return holder.pid

    def _ip_link(self, words):
        subprocess.run([*_enter(self._switch), "ip", "link", *words.split()], check=True)

    def _plug_in(self, host):
        name = _name(host)
        # As on Debian, the host's name leads to an address that no peer can reach.
        (self._temporary / f"{name}.hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}\n")
        (self._temporary / "nsswitch.conf").write_text("hosts: files\n")
        space = self._namespace(
            f"hostname {name} && mount --bind {name}.hosts /etc/hosts && "
            "mount --bind nsswitch.conf /etc/nsswitch.conf"
        )
        self._ip_link(f"add port{space} master bridge type veth peer name eth0 netns {space}")
        script = f"ip address add {_ip(host)}/24 dev eth0 && ip link set eth0 up"
        subprocess.run([*_enter(space), "sh", "-c", script], check=True)
        self._spaces[host] = space

    def _start(self, host):
        kernels, shared = self._cache(host) / "kernels", cache_folder() / "kernels"
        if not kernels.exists():
            shared.mkdir(exist_ok=True)
            kernels.parent.mkdir(exist_ok=True)
            kernels.symlink_to(shared)
        self._nodes[host] = f"{_name(host)}-{secrets.token_hex(4)}"
        options = {
            "node_name": self._nodes[host],
            "num_cpus": 0 if host == HEAD else self.cpus,
            "num_gpus": 0,
            "object_store_memory": OBJECT_STORE,
            "dashboard_agent_listen_port": 0,
            **({"include_dashboard": True, "dashboard_host": "127.0.0.1"} if host == HEAD else {}),
        }
        (self._start_apart if self.namespaces else self._start_on_loopback)(host, options)

    def _start_apart(self, host, options):
        # Ray looks for its own address by connecting a UDP socket to a public one. That sends
        # nothing, and finds no route here.
        if host not in self._spaces:
            self._plug_in(host)
        self._ip_link(f"set port{self._spaces[host]} up")
        words = [
            *_enter(self._spaces[host]),
            *("sh", "-c", '"$@" & read _; kill -KILL 0', "sh", "ray", "start", "--block"),
            "--head" if host == HEAD else f"--address={self.address}",
            f"--node-ip-address={_ip(host)}",
            f"--temp-dir={self._temporary / _name(host)}",
            *(f"--{name.replace('_', '-')}={value}" for name, value in options.items()),
        ]
        self._spawn(words, self._environment(host))

    def _start_on_loopback(self, host, options):
        order = json.dumps([self._environment(host), {**options, "dashboard_port": 0}])
        self._starter.stdin.write(order.encode() + b"\n")
        self._starter.stdin.flush()
        if not (answer := self._answers.readline().split()):
            raise self._failure("Ray did not start")
        self.address, self.url = answer[0], f"http://{answer[1]}"

    def _wait(self, hosts):
        """Until the Jobs API answers, and the hosts' latest nodes are alive."""
        wanted = [self._nodes[host] for host in hosts]
        with suppress(subprocess.TimeoutExpired):
            if not self.run([sys.executable, "-c", _WAIT, self.url, *wanted]).returncode:
                return
        raise self._failure("The cluster did not come up")

    def _failure(self, what):
        return RuntimeError(f"{what}:\n{(self.folder / 'cluster.log').read_text()[-4000:]}")

    def _kill(self, mark):
        while found := _marked(mark):
            for process in found:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.05)


def _name(host):
    return "head" if host == HEAD else f"host{host}"


def _ip(host):
    return f"10.77.0.{host + 10}"


def _enter(holder):
    return ["nsenter", "--target", str(holder), "--net", "--mount", "--uts"]


def _marked(mark):
    """Ray's processes leave their parents and sessions, but keep their environment."""
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(_MARK, "").startswith(mark)
    ]


def workers_of(cluster, hosts, title="ray::Worker"):
    found = []
    for process in (process for host in hosts for process in cluster.processes(host)):
        with suppress(psutil.NoSuchProcess):
            found += [process] if title in " ".join(process.cmdline()) else []
    return found
