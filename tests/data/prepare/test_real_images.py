"""Real files that may not be redistributed. Each test reads the folder that a variable names, or is skipped."""

import os
from functools import cache
from pathlib import Path

import pytest

from gaussviz.data.prepare import prepare
from gaussviz.data.prepare.file_formats import SUFFIXES
from gaussviz.errors import InputError
from gaussviz.store.catalogue import load

BOTH_MODELS = pytest.mark.parametrize("name", ["mnist-gauss", "mnist-certified"])


def files(variable, part=""):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    found = sorted(path for path in Path(os.environ[variable], part).rglob("*") if path.suffix.lower() in SUFFIXES)
    assert found, f"{variable} names a folder without images"
    return found


@cache
def prepared(path):
    return prepare(path.read_bytes(), (1, 28, 28), "strokes").image


def verdicts(paths, name):
    """By file: the class that accepts it, or None for an outlier."""
    model, found = load(name, "cpu"), {}
    for path in paths:
        log_confidences = model(prepared(path)[None])
        found[path] = None if model.is_outlier(log_confidences) else model.classes[log_confidences.argmax()]
    return found


def misread(paths, name):
    missed = {str(path): verdict for path, verdict in verdicts(paths, name).items() if verdict != path.parent.name}
    print(f"{name}: {len(paths) - len(missed)} of {len(paths)} right and accepted")
    return missed


@pytest.mark.parametrize(("name", "allowed"), [("mnist-gauss", 3), ("mnist-certified", 3)])
@pytest.mark.slow
def test_handwriting_is_read_and_accepted(name, allowed):
    paths = files("GAUSSVIZ_TEST_HANDWRITING")
    missed = misread(paths, name)
    assert len(missed) <= len(paths) * allowed / 64, missed


@pytest.mark.parametrize(("name", "allowed"), [("mnist-gauss", 2), ("mnist-certified", 0)])
@pytest.mark.slow
def test_photos_are_not_accepted_as_digits(name, allowed):
    paths = files("GAUSSVIZ_TEST_PHOTOS")
    accepted = {path.name: verdict for path, verdict in verdicts(paths, name).items() if verdict is not None}
    print(f"{name}: {len(accepted)} of {len(paths)} photos accepted")
    assert len(accepted) <= len(paths) * allowed / 69, accepted


@BOTH_MODELS
def test_every_form_of_a_file_gives_its_digit(name):
    assert not misread(files("GAUSSVIZ_TEST_FORMS", "read"), name)


def test_every_unusable_file_gets_one_sentence():
    for path in files("GAUSSVIZ_TEST_FORMS", "refuse"):
        with pytest.raises(InputError, match=r"^[A-Z][^.\n]*\.$"):
            prepare(path.read_bytes(), (1, 28, 28), "strokes")
