import gc
import importlib.metadata
import os
import sys
from pathlib import Path

import pytest

# Compiling is most of the time that these tests take. Subprocesses inherit the settings.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
if importlib.metadata.version("jaxlib").startswith("0.10."):  # an unknown flag aborts XLA
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "8")
os.environ.setdefault("NO_GCE_CHECK", "true")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """One new cache for all test processes: nothing stale comes in, and nothing compiles twice."""
    from jaxrl.run.cache import keep_compiled_programs

    base = tmp_path_factory.getbasetemp()
    os.environ["JAXRL_CACHE"] = str(
        (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    )
    keep_compiled_programs()


@pytest.fixture(autouse=True)
def room_to_compile():
    """Each compiled program maps some memory, and XLA aborts at Linux's limit of 65,530 maps."""
    maps = Path("/proc/self/maps")
    if "jax" in sys.modules and maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        sys.modules["jax"].clear_caches()
        gc.collect()


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, giving its status, stdout and stderr."""
    from jaxrl.cli.main import main

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run
