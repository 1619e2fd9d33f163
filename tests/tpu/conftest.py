"""These use the real TPU compiler. `make test-tpu` runs them with no network."""

import importlib.util
import socket

import pytest

from jaxrl.run import tpu_compiler


@pytest.fixture(autouse=True)
def compiler():
    if importlib.util.find_spec("libtpu") is None:
        pytest.skip("libtpu is not installed")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe, pytest.raises(OSError):
        probe.connect(("127.0.0.1", 9))  # under `unshare -n` even loopback is down
    tpu_compiler.keep_offline()
