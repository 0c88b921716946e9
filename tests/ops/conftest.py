"""Chooses the tests for the backend that INSTEP_BACKEND names, and gives them `device`."""

import os
import sys
from pathlib import Path

import pytest
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "benchmarks"))

from ops.c_api import Error
from testbed import BACKEND, Testbed, lacks

MARKERS = {
    "on": "on(*backends): where it runs; the default is cpu, opencl and cuda",
    "quick_on": "quick_on(*backends): where it is in the quick part; the default is cpu and cuda",
    "any_type": "it runs even with a parameter that is a type which the backend cannot compute in",
    "huge": "it has over 2^31 elements, so it runs on CUDA alone, and is not quick",
}


def pytest_addoption(parser):
    parser.addoption("--part", choices=["quick", "rest"], help="CI has time for the quick part")


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_collection_modifyitems(config, items):
    def names(item, marker, *default):
        found = item.get_closest_marker(marker)
        return BACKEND in (found.args if found else default)

    def is_wanted(item):
        parameters = tuple(item.callspec.params.values()) if hasattr(item, "callspec") else ()
        if lacks(parameters) and not item.get_closest_marker("any_type"):
            return False
        if item.get_closest_marker("huge"):
            return BACKEND == "cuda" and config.getoption("part") != "quick"
        part = "quick" if names(item, "quick_on", "cpu", "cuda") else "rest"
        return names(item, "on", "cpu", "opencl", "cuda") and config.getoption("part") in (
            None,
            part,
        )

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    """A test is skipped for want of a vendor's library, unless its backend's tests must pass."""
    report, error = (yield).get_result(), call.excinfo and call.excinfo.value
    is_required = BACKEND in os.environ.get("INSTEP_REQUIRE", "").split()
    if isinstance(error, Error) and error.kind == "unavailable" and not is_required:
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, str(error))


def pytest_sessionfinish(session, exitstatus):
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        session.exitstatus = 77


@pytest.fixture(scope="session")
def testbed():
    os.environ.setdefault("INSTEP_POISON", "1")
    try:
        return Testbed()
    except Error as error:
        pytest.exit(f"skipped: {error}", returncode=77 if error.kind == "unavailable" else 1)


@pytest.fixture
def device(testbed):
    torch.manual_seed(0)
    yield testbed
    testbed.clear()
