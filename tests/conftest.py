from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from gnssrx.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real recordings and logs, which are kept outside the project."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("../shared/data is absent")
    return directory


@pytest.fixture(scope="session")
def cli():
    """Run a command in this process. Anything that would end in a traceback fails the test."""
    return lambda *args, **options: CliRunner().invoke(main, [str(a) for a in args], catch_exceptions=False, **options)
