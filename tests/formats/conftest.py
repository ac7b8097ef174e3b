import pytest
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge, to_edge_transform_and_lower

import observatory
from tests.formats.lookup import export


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """Its files, and the session that watched `net.pte` being made."""
    folder = tmp_path_factory.mktemp("files")
    with observatory.session("live", folder / "live.obs", config={"accuracy": {"enabled": False}}) as live:
        edge = to_edge_transform_and_lower(
            export(),
            partitioner=[XnnpackPartitioner()],
            constant_methods={"get_size": 8},
            generate_etrecord=True,
        )
        program = edge.to_executorch()
    (folder / "net.pte").write_bytes(program.buffer)
    program.get_etrecord().save(str(folder / "net.etrecord"))
    plain = to_edge(export()).to_executorch(ExecutorchBackendConfig(external_constants=True))
    (folder / "plain.pte").write_bytes(plain.buffer)
    plain.write_tensor_data_to_file(str(folder))
    next(folder.glob("*.ptd")).rename(folder / "plain.ptd")
    return folder, live
