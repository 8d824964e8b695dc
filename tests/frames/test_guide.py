"""Follows the guide that starts from a capture, as `tests/test_readme.py` follows the others."""

import shutil

import pytest

from tests import test_readme

environment, shell = test_readme.environment, test_readme.shell


@pytest.mark.slow
def test_a_reader_gets_from_a_capture_to_its_cure(shell, environment, tmp_path, miscompiled_frame, miscompiling_driver):
    shutil.copy(miscompiled_frame.parent / "scene.rdc", tmp_path / "bug.rdc")
    environment["VK_ADD_DRIVER_FILES"] = str(miscompiling_driver)
    test_readme.follow(test_readme.WITH_A_CAPTURE, shell, tmp_path)
