"""What runs on one machine share: compiled programs and finished stages."""

import os
from pathlib import Path


def cache_folder() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "jaxrl"
    return Path(os.environ.get("JAXRL_CACHE") or base).expanduser().resolve()


def keep_compiled_programs() -> None:
    """Turns on JAX's persistent compilation cache, unless the user has set it up."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        compilation_cache.reset_cache()  # JAX settles on having no cache at its first compilation
