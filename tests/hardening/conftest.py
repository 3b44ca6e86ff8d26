import pytest

import gaussviz
from gaussviz.listener import SILENT
from tests.hardening.stripes import network, striped


@pytest.fixture(scope="session")
def parent(_apart_from_the_user):
    return gaussviz.adopt(network(), striped(60), groups="none", listener=SILENT)


@pytest.fixture(scope="session")
def hard(parent):
    return gaussviz.harden(parent, striped(60), radius=0.25, listener=SILENT)
