import pytest

from hytq.config.request import Config
from hytq.datasets.logs import read_logs


@pytest.fixture
def read(tmp_path):
    """Reads text as a log file."""

    def read_text(text, name="log.csv", spaces=None, limit=None, needs_rewards=True, **settings):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_logs([tmp_path / name], Config(**settings), spaces, limit, needs_rewards=needs_rewards)

    return read_text
