"""The line of each instruction, against the interpreter's own reading of its tables."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hiptrace.capture.decode.python_code import PythonCode
from tests import rig

DESCRIBE = """
import argparse, json, sys, types
def within(code):
    yield code.co_firstlineno, code.co_linetable.hex(), list(code.co_lines())
    for each in code.co_consts:
        yield from within(each) if isinstance(each, types.CodeType) else ()
source = open(argparse.__file__).read() + "\\nx = [" + "\\n" * 5000 + "print() for _ in ()]"
print(json.dumps(list(within(compile(source, "", "exec")))))
"""


def code_with(minor, first_line, table):
    return PythonCode([1, minor, first_line, 0, 1, 1, 4, 1], b"fa.py" + table, has_file=lambda path: False)


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.15"])
def test_every_instruction_of_a_large_module_has_its_line(version):
    described = json.loads(subprocess.check_output([rig.python(version), "-c", DESCRIBE]))
    assert len(described) > 100
    for first_line, table, runs in described:
        code = code_with(int(version[2:]), first_line, bytes.fromhex(table))
        for start, end, line in runs:
            assert {code.site(at).line for at in range(start // 2, end // 2)} <= {line or 0}


@given(st.sampled_from([10, 12]), st.integers(-(2**63), 2**63), st.binary(max_size=40), st.integers(0, 2**31))
def test_a_table_of_any_bytes_gives_a_line_that_can_be_stored(minor, first_line, table, position):
    assert 0 <= code_with(minor, first_line, table).site(position).line < 2**31
