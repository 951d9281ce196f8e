"""`eval`: PSNR and SSIM of a run at each scale."""

import json
from argparse import Namespace
from dataclasses import asdict
from statistics import fmean

from app.commands.lookup import find_dataset
from app.terminal import announce_device, print_warning, say, watch
from engine.lighting.staging import Staging
from engine.rendering.evaluation import evaluate, evenly_spaced
from engine.training.session import Session


def run(options: Namespace) -> int:
    session = Session.open(options.run, announce_device(options.device))
    staging = Staging(visibility=options.visibility, bounce=not options.direct_only)
    session.check_staging(staging)
    dataset = find_dataset(session, options.dataset)
    for note in dataset.notes:
        say(note)
    for warning in dataset.warnings(session.relights):
        print_warning(warning)
    split = options.split or dataset.held_out_split
    views = evenly_spaced(dataset.split(split), options.views)
    sampling = session.sampling(
        1.0 if options.cone is None else options.cone, options.supersample, not options.undivided
    )
    job = evaluate(
        session.model, views, options.scales, options.images, sampling, options.errors, staging
    )
    scores = watch(job)
    psnr = fmean(score.psnr for score in scores.values())
    ssim = fmean(score.ssim for score in scores.values())
    if options.json:
        report = {
            "psnr": psnr,
            "ssim": ssim,
            "seconds_per_frame": scores[options.scales[0]].seconds_per_frame,
            "scales": {scale: asdict(score) for scale, score in scores.items()},
            "split": split,
            "views": len(views),
            "step": session.step,
        }
        print(json.dumps(report, indent=2))
        return 0
    print(f"{options.run} at step {session.step}, on {len(views)} {split} views")
    print(f"{'Scale':<7}{'PSNR':>7}{'SSIM':>8}{'s/frame':>9}")
    for scale, score in scores.items():
        name = f"1/{scale}" if scale > 1 else "1"
        print(f"{name:<7}{score.psnr:7.2f}{score.ssim:8.4f}{score.seconds_per_frame:9.3f}")
    print(f"{'Mean':<7}{psnr:7.2f}{ssim:8.4f}")
    return 0
