"""Every score that the product shows is taken on the same pixels, in the same way."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from engine import api
from engine.geometry.orbit import Orbit
from engine.jobs import finish
from engine.rendering.comparison import Comparison
from engine.rendering.metrics import ImagePair, ssim
from engine.rendering.views import ViewRequest
from engine.training.conversion import converting
from engine.training.schedule import Budget
from engine.training.session import Session
from tests.helpers import CPU, train
from tests.test_live_view import WHITE, at_photo, draw


def test_masked_pixels_neither_raise_nor_lower_the_scores():
    target = torch.rand(64, 400, 4, generator=(random := torch.Generator().manual_seed(0)))
    image = (target + 0.3 * torch.randn(target.shape, generator=random)).clamp(0, 1)
    image[..., 3] = target[..., 3] = 1
    ignored = (torch.arange(400) >= 200).expand(64, -1)

    pair = ImagePair.from_pixels(image, target, "srgb", "srgb", ignored)

    image, target = image[:, :200, :3], target[:, :200, :3]
    assert pair.compute_psnr() == pytest.approx(
        -10 * np.log10(float((image - target).square().mean()))
    )
    assert pair.compute_ssim() == pytest.approx(ssim(image, target), abs=0.003)


def test_status_is_evals_score_at_the_finest_trained_scale(run, dataset, tmp_path):
    coarse = train(dataset, tmp_path / "run", steps=60, scales=(2, 4))

    for session, scale in ((api.open_run(run, "cpu"), 1), (coarse, 2)):
        last = session.history[-1]
        assert last.scale == scale
        expected = api.evaluate(session, [scale])[scale].psnr
        assert last.held_out_psnr == pytest.approx(expected, abs=0.5)


def test_window_scores_a_masked_photo_as_eval_does(run, own_dataset):
    (own_dataset / "test/masks").mkdir()
    for path in (own_dataset / "test").glob("*.png"):
        pixels = np.array(Image.open(path))
        pixels[20:36, 20:36] = (0, 0, 255, 255)
        Image.fromarray(pixels).save(path)
        mask = Image.new("L", pixels.shape[:2], 255)
        mask.paste(0, (20, 20, 36, 36))
        mask.save(path.parent / "masks" / path.name)
    session = Session.open(run, CPU)
    finish(session.reading_dataset(own_dataset))
    request = at_photo(session, 2, sides=("cones", "photo"), against_photo=True)
    session.load_dataset = lambda: replace(session.dataset, splits={"test": (request.photo,)})

    side, _ = draw(Comparison(session.model), request).sides

    assert side.psnr == pytest.approx(api.evaluate(session, [2])[2].psnr, abs=0.01)
    assert side.psnr > 25


def test_empty_background_does_not_raise_the_split_views_score(run):
    model = Session.open(run, CPU).model
    scene = model.scene
    camera = Orbit.home(scene.box, scene.up, scene.camera, scene.distance).camera(32, 32)
    padded = replace(camera, width=128, height=128, centre=(64.0, 64.0))
    requests = (
        ViewRequest(each, 1, "colour", 1.0, WHITE, sides=("cones", "rays"))
        for each in (camera, padded)
    )

    tight, loose = (draw(Comparison(model), each, reference=4).sides[1].psnr for each in requests)

    assert loose == pytest.approx(tight, abs=0.5)  # 12 dB higher, if the padding were scored


def test_relightable_copy_keeps_the_crop_and_can_be_compared_with_its_source(run, tmp_path):
    source = Session.open(run, CPU)
    source.load_dataset()
    crop = source.model.scene.whole()
    plan = finish(
        converting(run, CPU, Budget(1, in_steps=True), changes={"light": "flash"}, crop=crop)
    )
    copy = finish(Session.start(plan, tmp_path / "copy"))
    request = at_photo(source, 2, sides=("cones", "second"))

    first, second = draw(Comparison(copy.model, source.model), request).sides
    (alone,) = draw(Comparison(source.model), replace(request, sides=("cones",))).sides
    _, albedo = draw(Comparison(copy.model, source.model), replace(request, buffer="albedo")).sides

    assert (tmp_path / "copy/crop.json").is_file()
    assert np.abs(second.picture.astype(int) - alone.picture).mean() < 3
    assert albedo.missing and not first.missing
