"""Learning from lit photos, and relighting the result through the commands and the live view."""

import json
import math
import shutil
from dataclasses import replace

import imageio.v3 as iio
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from engine import api
from engine.colour import straight, unclipped
from engine.data import images
from engine.geometry.cameras import CameraBatch
from engine.jobs import finish
from engine.lighting import placing
from engine.lighting.lights import AmbientLight, MapLight, PointLight
from engine.lighting.staging import Staging
from engine.rendering.comparison import Comparison
from engine.rendering.costs import Costs
from engine.rendering.frames import buffers_of, render_frame
from engine.rendering.progressive import ProgressiveView
from engine.rendering.relighting import hidden_lights
from engine.rendering.surroundings import surroundings
from engine.rendering.tone import Tone
from engine.rendering.views import Quality, ViewRequest
from engine.training.session import Session
from tests import lit
from tests.helpers import CPU, analytic_scene, edit_json, held_out_psnr, train

LAMP = PointLight(position=(2.0, -2.5, 2.0), intensity=40.0)
SKY = AmbientLight(radiance=0.3)


@pytest.fixture(scope="module")
def session(lit_run):
    return Session.open(lit_run, CPU)


def errors_of_materials(session):
    """The median error of albedo, and the mean of normals in degrees, on a test view."""
    camera = session.load_dataset().split("test")[0].camera
    _, depth, normals, albedo = lit.see(np.vstack([camera.pose, (0, 0, 0, 1)]))
    ours = [
        straight(api.render(session, camera, name)).cpu().view(-1, 3).numpy()[np.isfinite(depth)]
        for name in ("albedo", "normal")
    ]
    cosines = (ours[1] * normals[np.isfinite(depth)]).sum(-1).clip(-1, 1)
    return np.median(np.abs(ours[0] - albedo[np.isfinite(depth)])), np.degrees(
        np.arccos(cosines)
    ).mean()


def test_nervgrid_learns_materials_that_hold_under_a_new_light(lit_dataset, tmp_path, device):
    # These photos have no bounced light.
    session = train(lit_dataset, tmp_path / "run", device, 300, model="nervgrid", bounces=0)

    albedo, normals = errors_of_materials(session)

    assert held_out_psnr(session) > 27
    assert (albedo < 0.06, normals < 16) == (True, True)


def test_flash_photos_in_8_bits_can_be_relit(tmp_path):
    dataset = lit.write_dataset(tmp_path / "data", bits=8, flash=True)

    session = train(
        dataset, tmp_path / "run", steps=300, model="nervgrid", light="flash", bounces=0
    )

    scene = session.model.scene
    assert (scene.colour_space, scene.clipped) == ("linear", True)
    assert 25 < scene.flash < 50  # it was 40
    assert errors_of_materials(session)[1] < 20
    assert held_out_psnr(session) > 23  # under lights that are far from the camera
    # With no lights given, any camera has the flash, which casts no shadow that it can see.
    shadow = api.render(session, session.dataset.split("test")[1].camera, "shadow")
    assert float(shadow[..., 0].sum() / shadow[..., 3].sum()) > 0.85


def test_lights_in_other_units_are_scaled_and_the_user_is_told(tmp_path):
    dataset = lit.write_dataset(tmp_path / "data", gain=50)
    dark = [lit.lamp((0, 0, 4), (0, 0, 0))]
    edit_json(dataset / "transforms_train.json", lambda d: d["frames"][0].update(lights=dark))

    session = train(dataset, tmp_path / "run", steps=1, model="nervgrid")

    assert 25 < session.model.scene.light_gain < 70
    assert session.model.scene.lights[0].intensity == (40, 40, 40)  # not the first, dark frame's
    assert "multiplies all light" in session.warnings[0]


def test_a_clipped_photo_allows_any_brighter_render():
    photos = torch.tensor([[1.0, 0.5, 1.0, 1.0], [0.0, 0.0, 0.0, 0.0]])
    renders = torch.tensor([[3.0, 3.0, 0.2, 1.0], [3.0, 3.0, 3.0, 1.0]])

    assert unclipped(photos, renders).tolist() == [[3, 0.5, 1, 1], [0, 0, 0, 0]]


def test_nerv_learns_a_shape_with_outward_normals(lit_dataset, tmp_path, device):
    session = train(lit_dataset, tmp_path / "run", device, 120, model="nerv", visibility_rays=4)

    assert errors_of_materials(session)[1] < 45  # a random one is 90 degrees out
    assert held_out_psnr(session, 4) > 19


@pytest.mark.parametrize("model", ["nerv", "nervgrid"])
@pytest.mark.parametrize(
    "changes",
    [
        {"visibility": "traced", "normals": "analytic"},
        {"visibility": "learned", "normals": "predicted"},
    ],
)
def test_every_comparison_trains_with_no_tensor_off_its_device(
    lit_dataset, tmp_path, model, changes
):
    changes = changes | (
        {"patch_steps": 16, "patch_resolution": 8, "rays": 512} if model == "nervgrid" else {}
    )
    staging = Staging((LAMP, MapLight(preset="noon", rotation_degrees=7)), sky_behind=True)
    train(lit_dataset, tmp_path / "imports", steps=1, model=model)
    with torch.device("meta"):
        steps = 60 if model == "nervgrid" else 2
        trained = train(lit_dataset, tmp_path / "run", steps=steps, model=model, **changes).model
        for buffer in buffers_of(trained):
            pixels = finish(
                render_frame(trained, trained.scene.camera.shrunk(16), buffer, staging=staging)
            )
            assert 0 < pixels[..., :3].abs().sum() < math.inf, buffer


def test_a_run_reopens_with_the_same_light_and_trains_on(lit_dataset, tmp_path):
    options = {"model": "nervgrid", "patch_steps": 16, "patch_resolution": 8}
    first = train(lit_dataset, tmp_path / "run", steps=30, **options)
    camera = first.model.scene.camera

    second = Session.open(first.folder, CPU)

    assert api.render(first, camera, "indirect")[..., :3].max() > 0.01
    before, after = (api.render(each, camera, staging=Staging((LAMP,))) for each in (first, second))
    assert_close(after, before, rtol=0, atol=0)
    finish(second.resume(replace(first.schedule.budget, amount=2)))
    finish(second.train())
    assert second.step == 32


def test_patches_that_link_to_nothing_are_damage(lit_run):
    model = Session.open(lit_run, CPU).model
    saved = model.patches.get_extra_state().clone()
    saved[0, -1] = len(saved)

    with pytest.raises(ValueError, match="not linked"):
        model.patches.set_extra_state(saved)


def test_learned_visibility_is_close_to_traced(session):
    camera = session.model.scene.camera

    learned, traced = (
        api.render(session, camera, "shadow", staging=Staging((SKY,), visibility=mode))[..., 0]
        for mode in ("learned", "traced")
    )

    seen = traced > 0.05
    assert (learned - traced)[seen].abs().mean() < 0.5 * (
        traced[seen] - traced[seen].mean()
    ).abs().mean()


def frames_file(folder, *rigs):
    pose = lit.look_at((0.9, -2.4, 2.0), (0, 0, -0.2)).tolist()
    frames = [{"transform_matrix": pose} | ({} if rig is None else {"lights": rig}) for rig in rigs]
    (folder / "frames.json").write_text(json.dumps({"frames": frames}))
    return folder / "frames.json"


def test_a_dataset_with_lights_trains_nervgrid_by_default(command, lit_dataset):
    command("train", lit_dataset, "--steps", 1, "--out", "run")

    assert command("inspect", "run", "--json")["model"] == "nervgrid"
    assert command("inspect", lit_dataset, "--json")["has_lights"] is True


def test_render_takes_each_frames_lights_unless_a_rig_overrides_them(command, lit_run, tmp_path):
    lamp = lit.lamp((2, -2.5, 2))
    cameras = frames_file(tmp_path, [lamp], [lamp, lamp], [], None)
    (tmp_path / "rig.json").write_text(json.dumps([lamp]))

    def render(out, *options):
        command("render", lit_run, "--cameras", cameras, "--out", out, "--format", "exr", *options)
        return [images.read(path)[..., :3] for path in sorted((tmp_path / out).iterdir())]

    one, two, dark, own = render("frames")

    assert_close(two, 2 * one)
    assert dark.max() == 0 < own.max()
    for overridden in render("rig", "--lights", "rig.json"):
        assert_close(overridden, one)
    direct = render("direct", "--direct-only")[0]
    assert_close(direct + render("indirect", "--buffer", "indirect")[0], one)
    assert (render("learned", "--visibility", "learned")[0] - one).abs().max() > 0.05


def test_a_png_can_have_the_sky_behind_it_and_a_tone_map(command, lit_run, tmp_path):
    cameras = frames_file(tmp_path, [{"type": "ambient", "radiance": [0.5, 0, 2]}])
    options = ("--background", "sky", "--exposure", "1", "--tone", "reinhard")

    command("render", lit_run, "--cameras", cameras, "--out", "out", *options)

    # 1/2 and 4/5, in sRGB.
    assert iio.imread(tmp_path / "out/0000.png")[0, 0].tolist() == [188, 0, 231]


@pytest.mark.parametrize("curve", ["clip", "reinhard", "filmic"])
def test_tone_maps_rise_from_black_to_white(curve):
    shown = Tone(0, curve)(torch.cat([torch.zeros(1), torch.logspace(-3, 30, 99)]))

    assert (shown[0], float(shown[-1])) == (0, pytest.approx(1, abs=1e-5))
    assert shown.diff().min() >= 0


def test_eval_lights_each_view_as_its_frame_says(command, lit_run, lit_dataset, tmp_path):
    run, data = shutil.copytree(lit_run, "run"), shutil.copytree(lit_dataset, tmp_path / "data")
    edit_json(tmp_path / run / "run.json", lambda record: record.update(dataset=str(data)))
    right = command("eval", run, "--scales", 1, "--json")["psnr"]

    def move(document):
        for frame in document["frames"]:
            frame["lights"] = [lit.lamp((-3, 0, 2))]

    edit_json(data / "transforms_test.json", move)

    assert command("eval", run, "--scales", 1, "--json")["psnr"] < right - 4


def test_what_cannot_be_lit_is_refused_with_the_remedy(
    command, run, dataset, lit_dataset, tmp_path
):
    (tmp_path / "rig.json").write_text("[]")
    partly = shutil.copytree(lit_dataset, tmp_path / "partly")
    edit_json(partly / "transforms_train.json", lambda d: d["frames"][3].pop("lights"))
    render = ("render", run, "--cameras", frames_file(tmp_path, None), "--out", "out")

    assert "cannot be relit" in command(*render, "--lights", "rig.json", status=2)
    assert "no buffer 'albedo'" in command(*render, "--buffer", "albedo", status=2)
    assert "--light flash" in command("train", dataset, "--model", "nerv", status=2)
    assert "no use of lights" in command(
        "train", dataset, "--model", "nerf", "--light", "flash", status=2
    )
    assert "r_3.exr has no lights" in command("train", partly, status=2)
    assert not (tmp_path / "runs").exists()


def request_for(*lights, **staging):
    camera = analytic_scene().camera.resized(96, 96)
    return ViewRequest(camera, 1, "colour", 1.0, (0, 0, 0), staging=Staging(lights, **staging))


def test_moving_a_light_only_shades_again_and_gives_the_same_picture(session, monkeypatch):
    model, subject = session.model, Comparison(session.model)
    moved = request_for(LAMP, SKY, LAMP.model_copy(update={"position": (-2, -1, 3)}))
    expected = finish(Comparison(model).draw(moved, Quality(), 300)).sides[0].picture
    finish(subject.draw(request_for(LAMP, SKY), Quality(), 300))
    monkeypatch.setattr(model.sky, "forward", None)  # the sky has not changed either

    frame = finish(subject.draw(moved, Quality(), 300))

    assert frame.reused
    assert (frame.sides[0].picture == expected).all()
    monkeypatch.undo()
    assert not finish(subject.draw(moved, Quality(), 301)).reused


def test_a_dragged_light_gets_previews_at_once_and_a_final_picture_at_rest(session):
    now = [0.0]
    view = ProgressiveView(Comparison(session.model), clock=lambda: now[0])

    def frame_for(request, step):
        view.show(request)
        while view.advance(step):
            pass
        return view.frame

    frame_for(request_for(LAMP), 300)
    frames = [frame_for(request_for(LAMP, tint=(1, 1, i / 4)), 300 + i) for i in range(4)]
    now[0] += 1

    assert all(frame.quality.relit and frame.reused for frame in frames[1:])
    assert frame_for(frames[-1].request, 304).final
    assert not view.frame.reused, "training has moved on, so a final picture looks again"


def test_previews_stay_legible_when_shrinking_them_saves_no_time(session):
    subject, request = Comparison(session.model), request_for(LAMP)
    costs = Costs(subject)

    for _ in range(12):
        quality = Quality(costs.relit_coarseness(request), draft=True, relit=True)
        frame = finish(subject.draw(request, quality, 300))
        costs.learn(replace(frame, reused=True), {"cones": 0.2})

    assert frame.sides[0].picture.shape[0] >= 32


def test_a_light_is_hidden_only_behind_the_scene(session):
    camera = analytic_scene().camera
    eye = np.array(camera.pose)[:, 3]
    places = [eye + share * (lit.BALL - eye) for share in (0.6, 1.6)] + [(0, 0, 3), eye]
    rig = tuple(PointLight(position=tuple(place), intensity=1.0) for place in places)

    assert finish(hidden_lights(session.model, camera, (SKY, *rig))) == (False, True, False, False)


def test_lights_go_where_the_pointer_is(session):
    scene, camera = session.model.scene, analytic_scene().camera
    rig = placing.first_rig(scene, camera)
    while len(rig) < 17:
        rig = (*rig, placing.new_light(scene, camera, rig))
    light = placing.dragged(rig[0], camera, (10.0, 30.0))

    places, ahead = placing.seen_at((*rig, light, placing.pushed(light, camera, 1.5)), camera)

    assert ahead.all() and ((places > 0) & (places < lit.SIZE)).all()
    assert places[-2:] == pytest.approx(np.array([[10, 30]] * 2), abs=1e-3)
    assert len({tuple(place) for place in places[:16].round()}) == 16


def test_the_spheres_of_a_floor_point_show_the_red_wall_and_the_lamp(session):
    camera, point = analytic_scene().camera, torch.tensor([[0.62, 0.35, -0.4]])
    cameras = CameraBatch.of([camera], CPU)
    cone = cameras.cast(cameras.project(point)[0] - 0.5, near=0.1)
    # Well within its quarter of the picture, since the learned floor is not quite level.
    lamp = PointLight(position=(3.5, -1.0, 3.0), intensity=40.0)

    around = finish(surroundings(session.model, cone, Staging((lamp,))))

    visibility, direct, indirect, _ = around.pictures[..., :3].astype(float)
    offset = np.subtract(lamp.position, point[0].numpy())
    assert around.direct == pytest.approx(40 * offset[2] / np.linalg.norm(offset) ** 3, rel=0.35)
    # The wall is beyond the point, so at the top; the lamp is on the camera's side, to the right.
    assert visibility[6:16, 24:40].mean() < 128 < 200 < visibility[44:56, 32:48].mean()
    assert indirect[6:16, 24:40, 0].mean() > 1.5 * indirect[6:16, 24:40, 1].mean()
    assert direct[32:, 32:].sum() > 0.8 * direct.sum() > 0
    assert (
        finish(surroundings(session.model, replace(cone, directions=-cone.directions), Staging(())))
        is None
    )
