from typing import get_type_hints

import pytest

from urma.adapt.settings import METHODS, SettingChanges, Settings
from urma.system.files import StrPath

FIELDS = [setting for group in Settings().groups().values() for setting in group.settings()]


def test_the_keyword_arguments_are_the_settings_with_their_types():
    paths = dict.fromkeys(["reference", "judge"], StrPath | None)
    expected = {setting.name: setting.type | None for setting in FIELDS} | paths
    assert get_type_hints(SettingChanges) == expected


def test_no_two_groups_share_a_name():
    assert len(Settings().flat()) == len(FIELDS)


@pytest.mark.parametrize("method", METHODS)
def test_flat_settings_give_the_method_back(method):
    assert Settings().changed(METHODS[method].flat()) == METHODS[method]
