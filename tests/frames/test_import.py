"""`gpuval import` without RenderDoc: on stored exports of the scene of `miscompiled.py`, and on edits of them."""

import ast
import json
import sys
import zipfile

import numpy as np
import pytest

from gpuval.base.errors import InputError
from gpuval.frames.capture import replaying
from gpuval.frames.capture.devices import choose_device
from gpuval.frames.capture.export import MakingDevice
from gpuval.frames.capture.importing import import_frame
from gpuval.frames.reading import open_frame
from gpuval.runtime.worker import Worker
from tests.support import DATA

EXPORTS = {version: DATA / "exports" / f"scene-{version}.zip" for version in ("1.24", "1.36")}  # by RenderDoc's
LIT = 27  # the event of the second draw


def edited(folder, edit, member=f"steps/{LIT}.json"):
    """Return a copy of an export, with one of its JSON files changed in place by a function."""
    with zipfile.ZipFile(EXPORTS["1.36"]) as source, zipfile.ZipFile(folder / "edited.zip", "w") as copy:
        for name in source.namelist():
            data = source.read(name)
            if name == member:
                edit(plain := json.loads(data))
                data = json.dumps(plain)
            copy.writestr(name, data)
    return folder / "edited.zip"


def setting(path, value):
    def edit(plain):
        *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
        for key in parents:
            plain = plain[key]
        plain[last] = value

    return edit


def read_all(folder):
    frame = open_frame(folder)
    return [frame.read_step(step) for step in frame.steps.values()]


def test_a_frame_of_version_1_opens_and_runs(lavapipe):
    steps = read_all(DATA / "frame-1")
    assert [list(step.captured) for step in steps] == [["color0"]] * 5
    with Worker(lavapipe, timeout=60) as worker:
        for step in steps:
            ours, theirs = (np.frombuffer(each["color0"], "u1") for each in (worker.run(step.job).data, step.captured))
            assert np.abs(ours.astype(int) - theirs).max() <= 1  # another lavapipe wrote it
            assert step.captured["color0"] != step.job.resources["color0"].data


def test_old_and_new_renderdoc_give_the_same_steps(tmp_path):
    for version, export in EXPORTS.items():
        assert import_frame(export, tmp_path / version).renderdoc == version
    assert read_all(tmp_path / "1.24") == read_all(tmp_path / "1.36") == read_all(DATA / "frame-1")


def test_the_script_needs_only_python_3_6_and_renderdoc(cli):
    tree = ast.parse(cli("import", "--script").stdout, feature_version=(3, 6))
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert imported - sys.stdlib_module_names == {"renderdoc"}
    # These parse in any version, and fail only when they run.
    subscripted = {ast.unparse(node.value) for node in ast.walk(tree) if isinstance(node, ast.Subscript)}
    assert subscripted.isdisjoint({"list", "dict", "set", "tuple", "type"})
    assert not {"removeprefix", "removesuffix"} & {getattr(node, "attr", "") for node in ast.walk(tree)}


DROPPED = [
    ("state.geometryShader.resourceId", 7, "a geometry shader"),
    ("state.tessEvalShader.resourceId", 7, "tessellation"),
    ("state.meshShader.resourceId", 7, "a mesh shader"),
    ("state.conditionalRendering.bufferId", 7, "conditional rendering"),
    ("state.transformFeedback.buffers", [{"active": True}], "transform feedback"),
    ("state.colorBlend.blends.0.logicOperationEnabled", True, "a logic operation"),
    ("state.colorBlend.alphaToCoverageEnable", True, "alpha to coverage"),
    ("state.depthStencil.depthBoundsEnable", True, "a depth bounds test"),
    ("state.rasterizer.fillMode", "Wireframe", "polygons that are drawn as lines or points"),
    ("state.rasterizer.depthClipEnable", False, "depth clipping that is set apart from depth clamping"),
    ("state.rasterizer.pipelineShadingRate", [2, 1], "a fragment shading rate"),
    ("state.rasterizer.ofNextYear", 3, "state that is new to gpuval (rasterizer.ofNextYear)"),
    ("state.multisample.sampleMask", 2, "a sample mask"),
    ("state.inputAssembly.topology", "LineList_Adj", "the topology LineList_Adj"),
    ("state.currentPass.renderpass.multiviews", [1], "a view mask with gaps"),
    ("state.viewportScissor.discardRectangles", [{"width": 1}], "discard rectangles"),
    ("descriptors", [], "any descriptor for set 0 binding 0 (material)"),
    ("descriptors.0.part", [], "a descriptor that holds no buffer (material)"),
    ("state", {}, "what RenderDoc 1.36 describes in an unexpected way (KeyError('graphics'))"),
    ("problem", "a buffer of over 512 MiB", "a buffer of over 512 MiB"),
]


@pytest.mark.parametrize(("path", "value", "words"), DROPPED)
def test_what_is_not_carried_is_named(tmp_path, path, value, words):
    steps = import_frame(edited(tmp_path, setting(path, value)), tmp_path / "frame").steps
    assert [(step.event, step.missing, step.data) for step in steps if step.missing] == [(LIT, (words,), None)]


def test_new_state_that_nothing_has_set_is_no_loss(tmp_path):
    steps = import_frame(edited(tmp_path, setting("state.rasterizer.ofNextYear", 0)), tmp_path / "frame").steps
    assert not any(step.missing for step in steps)


def test_a_pipeline_with_an_unknown_extension_is_named(tmp_path):
    def edit(header):
        for made in header["objects"].values():
            if call := made["calls"].get("vkCreateGraphicsPipelines"):
                link = {"sType": "VK_STRUCTURE_TYPE_PIPELINE_COLOR_BLEND_ADVANCED_STATE_CREATE_INFO_EXT", "pNext": None}
                call["CreateInfo"]["pColorBlendState"]["pNext"] = link

    steps = import_frame(edited(tmp_path, edit, "export.json"), tmp_path / "frame").steps
    assert {step.missing for step in steps} == {("a pipeline with PIPELINE_COLOR_BLEND_ADVANCED_STATE",)}


def test_a_draw_with_no_fragment_shader_gets_an_empty_one_and_writes_no_colour(tmp_path):
    import_frame(edited(tmp_path, lambda step: step["shaders"].pop("frag")), tmp_path / "frame")
    step = read_all(tmp_path / "frame")[1]
    assert (len(step.job.modules), step.job.steps[0].targets, step.captured) == (2, (), {})


def test_the_summary_names_another_device_and_what_is_missing(cli, tmp_path):
    export = edited(tmp_path, setting("made_on.name", "Adreno (TM) 730"), "export.json")
    said = cli("import", export, "-o", "l'été").stdout
    assert "replay on llvmpipe" in said and "Warning: the capture was made on Adreno (TM) 730" in said
    assert open_frame(tmp_path / "l'été").manifest.made_on.name == "Adreno (TM) 730"
    said = cli("import", edited(tmp_path, setting(*DROPPED[0][:2])), "-o", "l'été").stdout
    assert "1 step will get no verdict" in said and "1: a geometry shader" in said and "Warning" not in said


def test_the_driver_that_made_a_capture_replays_it(lavapipe, system_lavapipe, swiftshader):
    devices = [swiftshader, lavapipe, system_lavapipe]
    for device in (lavapipe, system_lavapipe):
        assert (
            choose_device(devices, MakingDevice(device.model, "llvmpipe", f"Mesa {device.driver_version}", 1, 8))
            is device
        )
    assert choose_device(devices, MakingDevice("llvmpipe (LLVM 9)", "llvmpipe", "Mesa 20", 1, 8)) is lavapipe


@pytest.mark.parametrize(
    ("member", "path", "value", "complaint"),
    [
        ("export.json", "version", 2, "another gpuval's script wrote it"),
        ("export.json", "events", [], "no draw and no dispatch"),
        ("export.json", "events", [5], "it has no steps/5.json"),
        (f"steps/{LIT}.json", "state", 5, "not a whole export"),
        (f"steps/{LIT}.json", "shaders.frag.module", [10**6], "it has no pieces/1000000"),
    ],
)
def test_a_bad_export_leaves_the_earlier_frame(tmp_path, member, path, value, complaint):
    import_frame(EXPORTS["1.24"], tmp_path / "frame")
    with pytest.raises(InputError, match=complaint):
        import_frame(edited(tmp_path, setting(path, value), member), tmp_path / "frame")
    assert len(read_all(tmp_path / "frame")) == 5
    assert {path.name for path in tmp_path.iterdir()} == {"frame", "edited.zip"}


@pytest.mark.parametrize("kept", ["notes.txt", "shaders/fixed.frag", "frame.json"])
def test_nothing_but_a_frame_is_replaced(tmp_path, kept):
    import_frame(EXPORTS["1.24"], tmp_path / "frame")
    (tmp_path / "frame" / kept).write_text("mine")
    for folder in (tmp_path / "frame", tmp_path / "frame" / kept):
        with pytest.raises(InputError, match="choose another folder"):
            import_frame(EXPORTS["1.36"], folder)
    assert (tmp_path / "frame" / kept).read_text() == "mine"


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (None, "cannot read: No such file"),
        (b"", "neither a RenderDoc capture, nor an export"),
        (b"PK\x03\x04 and no more", "not a whole export"),
        (b"RDOC", "only RenderDoc can read a capture, and none was found"),
    ],
)
def test_a_file_that_cannot_be_imported_is_named(tmp_path, monkeypatch, data, complaint):
    monkeypatch.setattr(replaying.shutil, "which", lambda *names, **places: None)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if data is not None:
        (tmp_path / "bug.rdc").write_bytes(data)
    with pytest.raises(InputError, match=f"bug.rdc: {complaint}"):
        import_frame(tmp_path / "bug.rdc", tmp_path / "frame")
    assert {path.name for path in tmp_path.iterdir()} <= {"bug.rdc"}
