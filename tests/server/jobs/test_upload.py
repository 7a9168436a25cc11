"""Request fingerprints, idempotent writes, and the stored format of uploads."""

import io
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from svmd import Conflict, DataLoss
from svmd.v1 import service_pb2 as pb
from svmd.v1 import service_pb2_grpc
from svmd.v1.job_pb2 import JobSpec
from svmd.wire.rows import read_chunk, write_chunk
from svmd_server.jobs import JobQueue
from svmd_server.jobs.messages import MemoryEstimate
from svmd_server.jobs.stored_upload import UploadWriter, read_upload
from svmd_server.jobs.upload import RequestFingerprint
from svmd_server.registry import aliases, versions
from svmd_solver import SVC
from svmd_solver.formats import write_model_file
from svmd_table import Csr, DataSet, Table, to_text_column
from tests.registries import ADMIN, Registry

X = np.arange(12.0).reshape(6, 2)
Y = np.arange(6) % 2
WORDS = ["a", "b", "c', 'd", "", "e", "f"]


def create_csr(values):
    matrix = sparse.csr_array(values)
    return Csr(matrix.data, matrix.indices, matrix.indptr, matrix.shape)


DATA_SETS = [
    DataSet(X, Y),
    DataSet(X + 1, Y),
    DataSet(X[::-1], Y),
    DataSet(X, 1 - Y),
    DataSet(X, Y, sample_weight=X[:, 0]),
    DataSet(X, Y, groups=X[:, 0]),
    DataSet(create_csr(X * [1, 0]), Y),
    DataSet(create_csr(X[:, :1] * [0, 1]), Y),
    DataSet(Table({"a": X[:, 0], "b": X[:, 1]}), Y),
    DataSet(Table({"b": X[:, 0], "a": X[:, 1]}), Y),
    DataSet(Table({"a": X, "b": to_text_column(WORDS)}), Y),
    DataSet(Table({"a": X, "b": to_text_column(["a", "b", "c", "d', '", "e", "f"])}), Y),
]


def compute_fingerprint(data, chunk_rows, **spec_fields):
    fingerprint = RequestFingerprint(JobSpec(**spec_fields))
    for start in range(0, len(Y), chunk_rows):
        request = pb.TrainRequest()
        write_chunk(request.chunk, data, slice(start, start + chunk_rows))
        fingerprint.add_chunk(read_chunk(request.chunk))
    return fingerprint.compute_digest()


def test_fingerprint_depends_on_the_data_but_not_on_chunk_boundaries():
    fingerprints = [compute_fingerprint(data, chunk_rows=6) for data in DATA_SETS]
    assert len(set(fingerprints)) == len(DATA_SETS)
    for chunk_rows in (1, 4):
        assert [compute_fingerprint(data, chunk_rows) for data in DATA_SETS] == fingerprints


def test_fingerprint_ignores_only_fields_that_do_not_affect_the_model():
    original = compute_fingerprint(DATA_SETS[0], 6, like="m")
    assert compute_fingerprint(DATA_SETS[0], 6, like="m", deadline_seconds=5, tags={"attempt": "2"}) == original
    assert compute_fingerprint(DATA_SETS[0], 6, like="m", columns={"ignore": ["a"]}) != original


def test_the_second_of_two_concurrent_uploads_with_one_request_id_is_a_conflict(tmp_path):
    queue: JobQueue = Registry(data_dir=tmp_path).queue
    estimate = MemoryEstimate.from_peak(1)
    spec = JobSpec(name="m", request_id="nightly")
    job = queue.submit_job(spec, b"an upload", ADMIN, "first", estimate)
    assert queue.submit_job(spec, b"an upload", ADMIN, "first", estimate).id == job.id
    with pytest.raises(Conflict, match="request_id 'nightly' was already used"):
        queue.submit_job(spec, b"an upload", ADMIN, "second", estimate)


def test_set_alias_and_delete_reject_a_reused_request_id(tmp_path):
    registry = Registry(data_dir=tmp_path)
    assert [registry.publish_version() for _ in range(3)] == [1, 2, 3]

    def set_alias(ref):
        request = pb.SetAliasRequest(ref=ref, alias="prod", request_id="reused")
        return aliases.set_alias(registry.store.database, request, ADMIN, lambda *_: None).move.version

    def delete_version(ref):
        return versions.delete_versions(registry.store, pb.DeleteRequest(ref=ref, request_id="reused"), ADMIN).versions

    assert [set_alias("m:1"), set_alias("m:1"), delete_version("m:2"), delete_version("m:2")] == [1, 1, [2], [2]]
    for write in (set_alias, delete_version):
        with pytest.raises(Conflict, match="already used"):
            write("m:3")


def test_import_rejects_a_reused_request_id(server, name):
    stub = service_pb2_grpc.SvmdServiceStub(server.open_channel())

    def import_model(C):
        data = write_model_file(SVC(C=C).fit(X, Y).model_)
        return stub.ImportModel(iter([pb.ImportModelRequest(name=name, request_id=name, data=data)])).version.version

    assert [import_model(C=1), import_model(C=1)] == [1, 1]
    with pytest.raises(grpc.RpcError, match="already used"):
        import_model(C=2)


def encode_upload(matrices):
    file = io.BytesIO()
    writer = UploadWriter(file, io.BytesIO)
    for X in matrices:
        request = pb.TrainRequest()
        write_chunk(request.chunk, DataSet(rows=X, labels=X[:, 0].astype(float)), slice(None))
        writer.add_chunk(read_chunk(request.chunk), request.SerializeToString())
    writer.finish()
    return np.frombuffer(file.read(), np.uint8).copy()


def decode_upload(blob):
    with ThreadPoolExecutor(1) as hash_pool:
        return read_upload(blob.data, hash_pool)[0]


@given(st.lists(st.tuples(st.integers(1, 5), st.sampled_from(["f4", "f8", "u1"])), min_size=1, max_size=4))
def test_chunks_with_mixed_dtypes_round_trip_in_order(chunks):
    rng = np.random.default_rng(0)
    matrices = [(200 * rng.random((row_count, 3))).astype(dtype) for row_count, dtype in chunks]
    data = decode_upload(encode_upload(matrices))
    assert np.array_equal(data.rows, np.concatenate(matrices))
    assert np.array_equal(data.labels, data.rows[:, 0])


def test_float32_matrix_is_read_without_a_copy():
    blob = encode_upload([np.full((4, 3), 0.1, np.float32)] * 2)
    X = decode_upload(blob).rows
    assert X.dtype == np.float32
    assert np.shares_memory(X, blob)


@pytest.mark.parametrize("index", [0, 70, -40, -1])
def test_flipped_bit_is_detected(index):
    blob = encode_upload([np.full((4, 3), 0.1, np.float32)])
    blob[index] ^= 1
    with pytest.raises(DataLoss):
        decode_upload(blob)
