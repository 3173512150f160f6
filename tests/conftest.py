import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A fault in graphdbg fails the test instead of turning into a polite message.
os.environ["GRAPHDBG_TRACEBACK"] = "1"

import pytest
from hypothesis import HealthCheck, settings

from graphdbg.engine.errors import GraphdbgError
from graphdbg.engine.execution import learning, recipes

# So does a fault in a recipe, which a user would only notice as a slower run.
recipes.LEFT_TO_THE_OP = (GraphdbgError, learning.Declined, MemoryError)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _no_user_config(tmp_path_factory):
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))
