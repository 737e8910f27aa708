"""Builds what runs inside the traced process. The libraries are plain C and never touch Python."""

import os
import shlex
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

FLAGS = [
    *["-std=gnu11", "-O2", "-D_GNU_SOURCE", "-fvisibility=hidden", "-pthread", "-mprfchw"],
    *["-Wall", "-Wextra", "-Wshadow", "-Wno-missing-field-initializers"],
    *shlex.split(os.environ.get("HIPTRACE_CFLAGS", "")),
]
HOOKS = Path("hooks")
STUB, ANNOTATIONS = HOOKS / "entry" / "stub.S", HOOKS / "entry" / "annotations.S"


def library(name: str, sources: list[Path]) -> Extension:
    return Extension(
        f"hiptrace.capture.{name}",
        sorted(map(str, sources)),
        depends=sorted(map(str, HOOKS.rglob("*.h"))),
        libraries=["dl"],
        extra_compile_args=[*FLAGS, "-flto"],
        extra_link_args=[*FLAGS, "-flto=auto", "-Wl,-z,now,-z,nodelete,-Bsymbolic"],
        py_limited_api=True,
    )


class BuildHooks(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return str(Path(*fullname.split("."))) + ".so"

    def build_extensions(self) -> None:
        self.compiler.src_extensions = [*self.compiler.src_extensions, STUB.suffix]
        super().build_extensions()


setup(
    ext_modules=[
        library("libhiptrace", [each for each in HOOKS.rglob("*.[cS]") if each != ANNOTATIONS]),
        library("libhiptrace-stub", [STUB]),
        library("libhiptrace-annotations", [ANNOTATIONS]),
    ],
    cmdclass={"build_ext": BuildHooks},
    options={"bdist_wheel": {"py_limited_api": "cp315"}, "build": {"build_base": "build/python"}},
)
