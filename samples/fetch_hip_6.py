"""Installs conda-forge's HIP 6 runtime into a folder, with no conda on the machine.

python fetch_hip_6.py FOLDER
"""

import asyncio
import sys

import rattler


async def install(folder: str) -> None:
    machine = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], ["hip-runtime-amd=6.3.3"], virtual_packages=machine)
    await rattler.install(packages, folder, show_progress=False)


asyncio.run(install(sys.argv[1]))
