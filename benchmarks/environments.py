"""Builds the peers' environments, each with the torch that it needs.

python -m benchmarks.environments
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DEFAULT = ROOT / "build" / "peers"
ENVIRONMENT_OF = {"dgl": "dgl", "graphbolt": "dgl", "pyg": "pyg"}
DGL = ["torch==2.2.1", "dgl==2.1.0", "torchdata==0.7.1", "numpy<2"]
DGL_IMPORTS = ["pandas", "pyyaml", "pydantic", "setuptools", "packaging"]
"""DGL imports these without declaring them."""
PYG_CONDA = ["pytorch=2.7.1=cpu_mkl*", "pyg-lib", "pytorch_sparse", "scipy"]
PYG = ["torch-geometric==2.8.1"]
OURS = ["cloudpickle", "numba", "platformdirs", "pyarrow", "pydantic", "rich", "threadpoolctl"]
"""What `distgnn.Loader` needs beside PyG's own. The environment `loaders` holds both."""


def python(folder: Path, peer: str) -> Path:
    return folder.absolute() / ENVIRONMENT_OF.get(peer, peer) / "bin" / "python"


def build(folder: Path, name: str) -> None:
    prefix = folder.absolute() / name
    if not shutil.which("micromamba"):
        sys.exit("The peers need Python 3.11 and pyg-lib from conda-forge. Install micromamba.")
    verb = "install" if (prefix / "conda-meta").exists() else "create"
    conda, packages = ([], DGL + DGL_IMPORTS) if name == "dgl" else (PYG_CONDA, PYG)
    create = ["micromamba", verb, "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge"]
    create += ["python=3.12" if name == "loaders" else "python=3.11", "pip", *conda]
    packages = packages + OURS * (name == "loaders")
    for command in create, [python(folder, name), "-m", "pip", "install", "-q", *packages]:
        if subprocess.run(command).returncode:
            sys.exit(f"The environment {prefix} could not be built.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", type=Path, default=DEFAULT, help="the folder to build in")
    parser.add_argument(
        "--only", choices=["dgl", "pyg", "loaders"], help="DGL's holds GraphBolt too"
    )
    args = parser.parse_args()
    for name in [args.only] if args.only else ["dgl", "pyg"]:
        print(f"Building {args.peers / name}", flush=True)
        build(args.peers, name)


if __name__ == "__main__":
    main()
