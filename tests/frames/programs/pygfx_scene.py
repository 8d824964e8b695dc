"""Lit, textured, instanced and see-through meshes with a shadow, a line and points, drawn by pygfx."""

import numpy as np
import pygfx as gfx
from in_app import capturing
from rendercanvas.offscreen import RenderCanvas

canvas = RenderCanvas(size=(320, 240), pixel_ratio=1)
renderer = gfx.WgpuRenderer(canvas)
random = np.random.default_rng(1)
texture = gfx.Texture(random.integers(0, 256, (16, 16, 4), np.uint8) | np.uint8([0, 0, 0, 255]), dim=2)

knot = gfx.Mesh(gfx.torus_knot_geometry(1, 0.3, 64, 8), gfx.MeshStandardMaterial(color="#c84", roughness=0.4))
knot.cast_shadow = True
floor = gfx.Mesh(gfx.box_geometry(8, 0.2, 8), gfx.MeshPhongMaterial(map=texture))
floor.local.y, floor.receive_shadow = -2, True
glass = gfx.Mesh(gfx.sphere_geometry(1), gfx.MeshPhongMaterial(color="#48f", opacity=0.5, alpha_mode="blend"))
glass.local.position = 1.5, 0, 2
boxes = gfx.InstancedMesh(gfx.box_geometry(0.5, 0.5, 0.5), gfx.MeshPhongMaterial(color="#4c4"), 4)
for index in range(4):
    place = np.eye(4, dtype=np.float32)
    place[:3, 3] = index - 3, -1.5, 2
    boxes.set_matrix_at(index, place)
scattered = gfx.Geometry(positions=random.uniform(-3, 3, (12, 3)).astype(np.float32))
light = gfx.DirectionalLight(intensity=2)
light.local.position, light.cast_shadow = (3, 8, 4), True
light.shadow.camera.width = light.shadow.camera.height = 10

scene = gfx.Scene()
scene.add(gfx.Background.from_color("#123", "#456"), gfx.AmbientLight(), light, knot, floor, glass, boxes)
scene.add(gfx.Line(scattered, gfx.LineMaterial(thickness=3)), gfx.Points(scattered, gfx.PointsMaterial(size=8)))
camera = gfx.PerspectiveCamera(60, 4 / 3)
camera.local.position = 0, 2, 8
camera.look_at((0, 0, 0))

canvas.request_draw(lambda: renderer.render(scene, camera))
canvas.draw()
with capturing():
    canvas.draw()
