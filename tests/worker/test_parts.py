import ast
import dataclasses
import itertools
import os
import sys
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

import gpulane.worker
from gpulane.run import protocol
from gpulane.worker.collection import piece_of
from gpulane.worker.frames import FrameReader, FrameWriter, new_mark
from gpulane.worker.output import HeadAndTail
from gpulane.worker.redaction import Redactor
from gpulane.worker.task import Task


def cut(data, points):
    edges = [0, *sorted(point % (len(data) + 1) for point in points), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


@given(st.lists(st.text(max_size=8), unique=True), st.integers(1, 12), st.randoms())
def test_pieces_hold_every_test_once_in_whatever_order_it_is_collected(tests, pieces, random):
    held = [piece_of(random.sample(tests, len(tests)), piece + 1, pieces) for piece in range(pieces)]
    assert sorted(test for piece in held for test in piece) == sorted(tests)
    assert max(map(len, held)) - min(map(len, held)) <= 1


@given(
    st.lists(st.binary(max_size=20) | st.tuples(st.text(max_size=4), st.sampled_from([1, 200])), max_size=5),
    st.lists(st.integers(0), max_size=6),
)
def test_events_and_output_come_apart_again_wherever_reads_end(parts, points):
    mark, (reader, writer) = new_mark(), os.pipe()
    expected = [b""]
    for part in parts:
        if isinstance(part, bytes):
            os.write(writer, part)
            expected[-1] += part
        else:
            FrameWriter(writer, mark).send("said", text=part[0] * part[1])
            expected += [{"event": "said", "text": part[0] * part[1]}, b""]
    os.close(writer)
    with open(reader, "rb") as pipe:
        stream = pipe.read()
    frames, got = FrameReader(mark), [b""]
    for part in (part for chunk in cut(stream, points) for part in frames.feed(chunk)):
        if isinstance(part, bytes):
            got[-1] += part
        else:
            got += [part, b""]
    got[-1] += frames.held
    assert got == expected


@given(st.lists(st.binary(max_size=30)))
def test_head_and_tail_are_kept_and_the_gap_is_counted(chunks):
    kept, whole = HeadAndTail(5, 7), b"".join(chunks)
    for chunk in chunks:
        kept.add(chunk)
    gap = b"\n[gpulane left out %d bytes]\n" % (len(whole) - 12)
    assert kept.content() == (whole if len(whole) <= 12 else whole[:5] + gap + whole[-7:])


@given(st.lists(st.integers(0), max_size=6))
def test_secrets_are_hidden_wherever_reads_end(points):
    redactor = Redactor(
        {"HF_TOKEN": "hunter2hunter2", "PIN": "9876", "GPULANE_SECRETS": "PIN", "USE_TOKEN": "1"}
    )
    chunks = cut(b"1 hunter2hunter2 and 9876, not hunter", points)
    assert b"".join(map(redactor.feed, chunks)) + redactor.flush() == b"1 *** and ***, not hunter"


def test_both_sides_mean_the_same_by_a_task():
    ours = protocol.Task(kind="pytest", log="")
    theirs = dataclasses.asdict(Task(kind="pytest", log=""))
    as_lists = {name: getattr(ours, name) for name in ours.__struct_fields__}
    assert {name: list(value) if value == () else value for name, value in as_lists.items()} == theirs


def test_the_worker_imports_only_the_standard_library_and_pytest():
    imported = set()
    for path in Path(gpulane.worker.__file__).parent.rglob("*.py"):
        if path.name == "coverage_report.py":  # a program of its own, which runs only after pytest-cov has
            continue
        for node in ast.parse(path.read_text()).body:  # torch is imported only inside functions
            if isinstance(node, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names == {"pytest", "_pytest"}
