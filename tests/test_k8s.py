"""The manifests, as kustomize builds them. Nothing here talks to Docker or Kubernetes."""

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import jsonschema
import pytest
import yaml

from distgnn.launch import cli
from distgnn.options import parse

ROOT = Path(__file__).parent.parent
K8S = ROOT / "k8s"
STEPS = {
    "volume": "PersistentVolumeClaim",
    "files": "Pod",
    "partition": "Job",
    "cpu/train": "RayJob",
    "cpu/cluster": "RayCluster",
    "gpu/train": "RayJob",
    "gpu/cluster": "RayCluster",
}
WITH_PODS = [step for step in STEPS if step != "volume"]
WITH_RAY = [step for step, kind in STEPS.items() if kind.startswith("Ray")]
OVERLAYS = {"cpu": "cpu", "gpu": "cuda"}
GPU = "nvidia.com/gpu"


@functools.cache
def kustomize(folder):
    if not shutil.which("kustomize"):
        pytest.skip("kustomize is not on PATH; .ci/run installs it where there is micromamba")
    done = subprocess.run(["kustomize", "build", folder], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def build(step):
    (only,) = yaml.safe_load_all(kustomize(K8S / step))
    return only


def strict(schema):
    """`schema`, refusing the fields that it does not name."""
    if isinstance(schema, list):
        return [strict(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    closed = {key: strict(value) for key, value in schema.items()}
    return {"additionalProperties": False, **closed} if "properties" in schema else closed


@functools.cache
def schema_of(kind):
    assets = os.environ.get("DISTGNN_TEST_ASSETS")
    if not assets:
        pytest.skip("DISTGNN_TEST_ASSETS does not name a folder with KubeRay's schemas in kuberay/")
    path = Path(assets, "kuberay", f"{kind.lower()}.v1.schema.json")
    return strict(json.loads(path.read_text()))


def validate(value, schema):
    jsonschema.Draft4Validator(schema).validate(value)


def cluster_of(resource):
    return resource["spec"].get("rayClusterSpec", resource["spec"])


def pods_of(resource):
    """The pod templates in a resource."""
    spec = resource["spec"]
    if resource["kind"] == "Pod":
        return [{"spec": spec}]
    if resource["kind"] == "Job":
        return [spec["template"]]
    cluster = cluster_of(resource)
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    submitter = [spec["submitterPodTemplate"]] if resource["kind"] == "RayJob" else []
    return [group["template"] for group in groups] + submitter


def container_of(pod):
    (only,) = pod["spec"]["containers"]
    return only


def command_of(step):
    """The positional argument, `--out` and options of a step's command."""
    spec = build(step)["spec"]
    if "entrypoint" in spec:
        # It is pasted into a shell's line, where a line break would end it.
        assert "\n" not in spec["entrypoint"]
        program, *words = shlex.split(spec["entrypoint"])
    else:
        program, *words = container_of(spec["template"])["command"]
    assert program == "distgnn"
    values = vars(cli.parser().parse_args(words))
    verb = values.pop("verb")
    (command,) = [entry for entry in cli.COMMANDS if entry.verb is verb]
    return values.pop(command.given[0]), values.pop("out"), parse(command.options, values)


def dockerfile(instruction):
    text = (K8S / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(rf"^{instruction} (.*)", text, re.MULTILINE)


def image_environment():
    return dict(line.split("=", 1) for line in dockerfile("ENV"))


def test_every_step_is_tested_and_documented():
    found = {path.parent.relative_to(K8S) for path in K8S.rglob("kustomization.yaml")}
    assert {path.as_posix() for path in found if path.parts[0] != "base"} == set(STEPS)
    page = (ROOT / "docs/kubernetes.md").read_text()
    assert all(f"`k8s/{step}`" in page for step in STEPS)
    assert set(re.findall(r"-k k8s/([\w/]+)", page)) <= set(STEPS)
    named = set(re.findall(r"distgnn-[a-z-]+", page))
    made = {build(step)["metadata"]["name"] for step in STEPS}
    assert named <= {*made, build("cpu/cluster")["metadata"]["name"] + "-head-svc"}


@pytest.mark.parametrize("step", STEPS)
def test_a_step_makes_one_object_and_starts_nothing_else(step):
    assert build(step)["kind"] == STEPS[step]


@pytest.mark.parametrize("step", WITH_RAY)
def test_ray_resources_fit_the_schemas_of_kuberay(step):
    resource = build(step)
    assert resource["apiVersion"] == "ray.io/v1"
    validate(resource, schema_of(resource["kind"]))


@pytest.mark.parametrize("step", ["files", "partition"])
def test_plain_pods_fit_the_pod_schema_inside_kuberays(step):
    schema = schema_of("RayCluster")
    for name in ("spec", "headGroupSpec", "template"):
        schema = schema["properties"][name]
    validate(*pods_of(build(step)), schema)


@pytest.mark.parametrize(
    ("step", "right", "wrong"),
    [
        ("cpu/train", "shutdownAfterJobFinishes", "shutdownAfterJobFinished"),
        ("gpu/train", "tolerations", "toleration"),
        ("cpu/cluster", "authOptions", "authOption"),
        ("gpu/cluster", "runAsNonRoot", "runAsNonroot"),
    ],
)
def test_a_misspelt_field_is_caught(step, right, wrong):
    misspelt = yaml.safe_load(kustomize(K8S / step).replace(right, wrong))
    with pytest.raises(jsonschema.ValidationError, match=f"'{wrong}' was unexpected"):
        validate(misspelt, schema_of(STEPS[step]))


@pytest.mark.parametrize("step", WITH_PODS)
def test_pods_are_unprivileged_and_bounded(step):
    (user,) = map(int, dockerfile("USER"))
    for pod in pods_of(build(step)):
        security, container = pod["spec"]["securityContext"], container_of(pod)
        assert security["runAsNonRoot"]
        assert security["runAsUser"] == user != 0
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        }
        assert {"cpu", "memory"} <= set(container["resources"]["limits"])


@pytest.mark.parametrize("step", WITH_PODS)
def test_pods_share_the_data_and_keep_their_own_cache(step):
    claim = build("volume")
    assert claim["spec"]["accessModes"] == ["ReadWriteMany"]
    for pod in pods_of(build(step)):
        container = container_of(pod)
        volumes = {volume.pop("name"): volume for volume in pod["spec"]["volumes"]}
        mounted = {at["mountPath"]: volumes[at["name"]] for at in container["volumeMounts"]}
        environment = {entry["name"]: entry["value"] for entry in container["env"]}
        assert mounted == {
            "/data": {"persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}},
            environment["DISTGNN_CACHE"]: {"emptyDir": {}},
        }
        assert not set(environment) & set(image_environment())


@pytest.mark.parametrize("step", WITH_RAY)
def test_clusters_have_a_token_and_the_pinned_ray(step):
    cluster = cluster_of(build(step))
    assert cluster["authOptions"] == {"mode": "token"}
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()
    assert cluster["headGroupSpec"]["rayStartParams"]["num-cpus"] == "0"


@pytest.mark.parametrize(("overlay", "device"), OVERLAYS.items())
def test_only_the_gpu_overlays_workers_hold_gpus(overlay, device):
    head, worker, submitter = map(container_of, pods_of(build(f"{overlay}/train")))
    assert head["image"] == worker["image"] == f"distgnn:{device}"
    holds = [GPU in each["resources"]["limits"] for each in (head, worker, submitter)]
    assert holds == [False, device == "cuda", False]
    assert cluster_of(build(f"{overlay}/train")) == build(f"{overlay}/cluster")["spec"]


def test_partitioning_uses_the_volume_and_does_not_retry_a_mistake():
    source, store, options = command_of("partition")
    assert Path(source).parent == Path(store).parent == Path("/data")
    assert not options.overwrite
    spec = build("partition")["spec"]
    mistake = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [2]}}
    assert mistake in spec["podFailurePolicy"]["rules"]
    # Kubernetes refuses a failure policy with any other.
    assert spec["template"]["spec"]["restartPolicy"] == "Never"


@pytest.mark.parametrize("overlay", OVERLAYS)
def test_training_reads_the_partitioned_store_and_a_retry_resumes(overlay):
    store, run, options = command_of(f"{overlay}/train")
    assert store == command_of("partition")[1]
    assert Path(run).parent == Path("/data")
    assert not options.overwrite
    assert options.wait >= 120
    job = build(f"{overlay}/train")
    assert job["spec"]["backoffLimit"] > 0
    assert job["spec"]["shutdownAfterJobFinishes"]
    assert len(job["metadata"]["name"]) <= 47


@pytest.mark.parametrize(("overlay", "device"), OVERLAYS.items())
def test_the_workers_fill_the_cluster(overlay, device):
    *_, options = command_of(f"{overlay}/train")
    assert (options.address, options.device) == ("auto", device)
    (group,) = cluster_of(build(f"{overlay}/train"))["workerGroupSpecs"]
    assert group["minReplicas"] <= group["replicas"] <= group["maxReplicas"]
    limits = container_of(group["template"])["resources"]["limits"]
    each = int(limits["cpu"]) // options.threads
    assert options.workers == group["replicas"] * each
    assert int(limits.get(GPU, 0)) == (each if device == "cuda" else 0)


def test_the_image_keeps_ray_from_calling_out():
    environment = image_environment()
    assert environment["RAY_USAGE_STATS_ENABLED"] == "0"
    assert environment["RAY_USAGE_STATS_REPORT_URL"] == "disabled://"
    assert """echo '{}' > "$HOME/ray_bootstrap_config.yaml\"""" in dockerfile("RUN")
    assert environment["HOME"].startswith("/home/")


def test_the_image_installs_the_pinned_versions_from_what_the_builder_is_sent():
    installs = re.findall(r"pip install[^&\n]*", "\n".join(dockerfile("RUN")))
    assert all("-c constraints.txt" in install for install in installs)
    assert any("ray[default]" in install for install in installs)
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {
        "constraints.txt",
        "pyproject.toml",
        settings["project"]["readme"],
        *settings["project"]["license-files"],
        *settings["tool"]["setuptools"]["package-dir"].values(),
    }
    assert set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)) == needed
