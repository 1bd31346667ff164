import gc
import json
import os
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
for variable in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")  # as in a run; the tests already use a process a core
gc.set_threshold(100_000)  # at the usual 700, tracing TensorFlow's graphs spends a twelfth of its time collecting
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts a background job with it ignored

ROOT = Path(__file__).parent.parent


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def assert_refused(self, *words):
        """Status 2, and one line that holds each of the words."""
        assert self.status == 2, self.err
        (line,) = [line for line in self.err.splitlines() if line.startswith("error:")]
        assert self.err.endswith(line + "\n")
        for word in words:
            assert word in line


@pytest.fixture
def cli(capsys):
    """Runs a `hytq` command line in this process."""
    from hytq.cli.main import run

    def invoke(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return Result(status, *capsys.readouterr())

    return invoke


@pytest.fixture(autouse=True, scope="session")
def no_pictures():
    """TensorBoard's pictures take a second a run. Commands that run in a process of their own still make them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hytq.api.gallery.Gallery._draw", lambda self: None)
        yield


@pytest.fixture(autouse=True, scope="session")
def preloaded_programs():
    from preloading import preloaded

    with preloaded():
        yield


@pytest.fixture
def in_process():
    """The test's runs take place in this process, and share compiled code. It is not for tests of launching."""
    from in_process import in_process

    with in_process():
        yield


@pytest.fixture
def shared_compilations():
    """The test's learners use what those of earlier tests have compiled."""
    from in_process import sharing_compiled_code

    with sharing_compiled_code():
        yield


@pytest.fixture(scope="session")
def public_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data is not beside the checkout")
    return folder
