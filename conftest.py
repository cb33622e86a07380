import os
import signal

import pytest


def pytest_configure(config):
    # The quick tests spend most of their time in LLVM. The slow ones run the optimised code.
    if config.option.markexpr == "not slow":
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
    # A shell's background job ignores Ctrl-C, and so would the tests that press it.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def own_plans():
    """A test that patches the library must not meet the plan that another test left."""
    from gibbsdsl.engine.reuse import forget

    forget()


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """The tests keep out of the user's cache of compiled programs, unless they are given one."""
    with pytest.MonkeyPatch.context() as patch:
        folder = os.environ.get("GIBBSDSL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("GIBBSDSL_CACHE", folder)
        yield
