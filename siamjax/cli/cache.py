"""The commands' store of compiled programs. They are code, so only their owner may write to it."""

import hashlib
import logging
import os
import platform
from pathlib import Path

log = logging.getLogger(__name__)

_MOST_BYTES = 2**29


def _folder() -> Path:
    """Machines may share a home folder, and a program only runs on its kind of processor."""
    import jaxlib
    import numpy as np
    from platformdirs import user_cache_path

    processor = platform.machine(), np.show_config("dicts")["SIMD Extensions"]
    digest = hashlib.sha256(repr(processor).encode()).hexdigest()[:12]
    return user_cache_path("siamjax") / f"jaxlib-{jaxlib.__version__}-{digest}"


def _is_private(folder: Path) -> bool:
    found = folder.stat()
    return os.name != "posix" or (found.st_uid == os.getuid() and not found.st_mode & 0o022)


def keep_compiled_programs() -> None:
    """Turn JAX's cache on, unless its own settings have chosen a folder or turned it off."""
    import jax

    chosen = jax.config.values
    if chosen["jax_compilation_cache_dir"] or not chosen["jax_enable_compilation_cache"]:
        return
    folder = _folder()
    try:
        for part in (folder.parent, folder):
            part.mkdir(0o700, parents=True, exist_ok=True)
            if not _is_private(part):
                raise PermissionError(f"others may write to {part}")
        for entry in folder.glob("*-cache"):  # JAX dates an entry once it is whole.
            if not entry.with_name(entry.name.removesuffix("cache") + "atime").exists():
                entry.unlink(missing_ok=True)
    except OSError as error:
        log.info("Compiled programs are not kept for the next command: %s.", error)
        return
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": _MOST_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)  # For the processes that `annotate` starts
