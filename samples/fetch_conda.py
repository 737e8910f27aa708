"""Installs packages from conda-forge into a folder, with no conda on the machine.

python fetch_conda.py FOLDER PACKAGE...
"""

import asyncio
import sys

import rattler


async def install(folder: str, wanted: list[str]) -> None:
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], wanted, virtual_packages=machine)
    await rattler.install(packages, folder, show_progress=False)


asyncio.run(install(sys.argv[1], sys.argv[2:]))
