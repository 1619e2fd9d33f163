import jax
import pytest

from jaxrl.control.experiment import ControlExperiment


@pytest.fixture(autouse=True)
def two_devices(monkeypatch):
    """So that a few seeds must share a device."""
    monkeypatch.setattr(ControlExperiment, "devices", jax.devices()[:2])
