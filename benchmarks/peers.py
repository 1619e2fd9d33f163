"""Installs a peer from PyPI, in an environment of its own."""

import subprocess
import sys
from pathlib import Path

from jaxrl.run.cache import cache_folder


def python_with(name: str, *packages: str, base: str = sys.executable) -> Path:
    folder = (cache_folder() / "peers" / name).resolve()
    python, receipt = folder / "bin" / "python", folder / "installed.txt"
    if not receipt.exists() or receipt.read_text() != str(packages):
        subprocess.run([base, "-m", "venv", folder], check=True)
        for some in (packages[:1], packages):  # the first alone, so that no other chooses its build
            subprocess.run([python, "-m", "pip", "install", "-q", *some], check=True)
        receipt.write_text(str(packages))
    return python
