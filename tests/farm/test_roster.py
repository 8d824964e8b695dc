import pytest
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.farm.roster import FarmDevice, Roster
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import DeviceError
from gpuval.runtime.wire import Route


def phone(serial, version):
    route = Route(serial=serial)
    return Device(
        0, f"adb:{serial}", "Mali", version, "ARM", "integrated", False, False, True, "1.1", "Mali-G78", route
    )


@pytest.fixture
def roster(lavapipe):
    devices = (lavapipe, phone("A", "32"), phone("B", "32"), phone("C", "44"), replace(lavapipe, index=5, pinned=False))
    return Roster(60, tuple(FarmDevice(f"host{n}", device) for n, device in enumerate(devices)))


def test_like_devices_are_one_kind_and_namesakes_are_two(roster, lavapipe):
    kinds = roster.select(["all"])
    assert [kind.name for kind in kinds] == ["Mali-G78 [Mali 32]", "Mali-G78 [Mali 44]", lavapipe.name]
    assert [len(roster.serving(kind)) for kind in kinds] == [2, 1, 2]
    assert [roster.select([kind.name]) for kind in kinds] == [[kind] for kind in kinds]


@pytest.mark.parametrize(
    ("patterns", "indexes"),
    [([], [0]), (["arm"], [0, 1]), (["g78"], [0, 1]), (["adb"], [0, 1]), (["Mali 44"], [1]), (["2", "lavapipe"], [2])],
)
def test_selection(roster, patterns, indexes):
    assert [kind.index for kind in roster.select(patterns)] == indexes


def test_a_serial_selects_that_phone_alone(roster):
    assert [str(unit) for unit in roster.serving(*roster.select(["adb:B"]))] == ["host2 adb:B"]


def test_no_match_names_what_there_is(roster):
    with pytest.raises(InputError, match=r"'adreno' \(there are 0: Mali-G78"):
        roster.select(["adreno"])
    with pytest.raises(DeviceError, match="no device"):
        Roster(60, ()).select([])


def without(roster, host):
    gone = tuple(replace(unit, left="noon") for unit in roster.units if unit.host == host)
    return Roster(60, tuple(unit for unit in roster.units if unit.host != host), gone)


def test_a_kind_that_is_gone_keeps_its_index_and_is_left_out_aloud(roster):
    after, warnings = without(roster, "host3"), []
    assert after.kinds() == roster.kinds()
    assert after.select(["1", "adb:C"]) == roster.select(["1", "adb:C"])
    assert [kind.index for kind in after.select(["all"], warnings.append)] == [0, 2]
    assert warnings == ["Mali-G78 [Mali 44] is left out, as host3 adb:C left the farm at noon"]


def test_the_default_device_never_falls_from_hardware_to_software(lavapipe):
    one, other = FarmDevice("a", phone("A", "32")), FarmDevice("b", phone("B", "44"))
    software = FarmDevice("c", lavapipe)
    assert [kind.index for kind in Roster(60, (other, software), (one,)).select([])] == [1]
    assert [kind.index for kind in Roster(60, (software,), (one, other)).select([])] == [0]


@pytest.mark.parametrize(
    ("host", "serial", "version", "same"),
    [("a", "A", "32", True), ("a", "A", "44", True), ("b", "A", "32", True), ("a", "B", "32", False)],
)
def test_a_phone_is_back_with_a_new_driver_or_at_another_host(host, serial, version, same):
    assert FarmDevice(host, phone(serial, version)).replaces(FarmDevice("a", phone("A", "32"))) is same
