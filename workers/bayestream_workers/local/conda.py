"""Installs conda-forge packages: `python -m bayestream_workers.local.conda PREFIX SPEC...`.

This runs in a process of its own because py-rattler sometimes crashes the interpreter at exit.
The caller judges by the marker file, not by the exit code.
"""

import asyncio
import sys
from pathlib import Path

MARKER = "installed"


async def install(prefix: Path, specs: list[str]) -> None:
    import rattler

    packages = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=prefix.parent / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, prefix, cache_dir=prefix.parent / "packages", show_progress=False)
    (prefix / MARKER).touch()


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
