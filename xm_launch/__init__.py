"""Takes one description of a job or sweep to other machines.

A backend is a module with `prepare(job, **options) -> Submission`, which changes nothing.
"""

BACKENDS = ("local", "gke", "tpu-vm", "slurm", "xmanager")
