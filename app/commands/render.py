"""`render`: a still, a video or frames, from the first view, a transforms file or a path."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from app.commands.lookup import crop_of, path_of
from app.terminal import announce_device, say, watch
from engine import runs
from engine.data.pyramid import check_scales
from engine.data.transforms import read_cameras
from engine.errors import InputError
from engine.export.views import Output, along, check_size, export_views
from engine.geometry.cameras import Camera
from engine.geometry.conventions import NATIVE
from engine.lighting.rigs import read_rig
from engine.lighting.staging import Staging
from engine.paths.path import USUAL_SIZE
from engine.rendering.comparison import Comparison
from engine.rendering.frames import check_buffer
from engine.rendering.pictures import BACKGROUNDS
from engine.rendering.tone import Tone
from engine.rendering.views import ViewRequest
from engine.training.session import Session


def run(options: Namespace) -> int:
    transparent = options.background == "transparent"
    output = Output(options.out, options.format == "exr", transparent, divider=options.divider)
    if options.format and output.suffix not in ("", f".{options.format}"):
        raise InputError(f"{options.out} is no {options.format.upper()} file. Leave out --format.")
    if options.seconds and not options.path:
        raise InputError("--seconds is the length of a path. Add --path, or leave it out.")
    like = _first_view(options, output)
    requests = _from_cameras(options, like) if options.cameras else [like]
    output.check(requests)

    session = Session.open(options.run, announce_device(options.device))
    session.check_staging(like.staging)
    fps = options.fps or output.fps
    if options.path:
        path = path_of(options, session, like.staging.lights)
        if path.crop is not None and options.crop is None:
            say("Using the path's crop box. To do without, add --crop none.")
            like = replace(like, crop=path.crop)
        requests, fps = along(path, like), path.fps
        # What is asked for outright takes the place of the keyframes' own.
        if options.cone is not None:
            requests = [replace(each, cone=like.cone) for each in requests]
        if options.lights and options.path != "light-orbit":
            requests = [replace(each, staging=like.staging) for each in requests]
    for staging in {each.staging for each in requests} if session.relights else ():
        session.check_staging(staging)
    if not session.relights and any(each.staging.lights for each in requests):
        say(f"Warning: {session.record.model} cannot be relit, so the frames' lights are ignored.")
    check_scales([each.camera for each in requests], [options.scale])
    requests = [replace(each, camera=_resampled(each.camera, options)) for each in requests]

    output = replace(
        output, fps=fps, supersample=session.sampling(like.cone, options.supersample).supersample
    )
    watch(export_views(_subject(options, session), requests, output))
    print(f"Wrote {len(requests)} image{'s' * (len(requests) > 1)} to {options.out}")
    return 0


def _first_view(options: Namespace, output: Output) -> ViewRequest:
    size, sky = options.size or USUAL_SIZE, options.background == "sky"
    check_size(*size)
    staging = Staging(
        options.lights and read_rig(options.lights),
        visibility=options.visibility,
        bounce=not options.direct_only,
        sky_behind=sky and not output.linear,
    )
    return ViewRequest(
        runs.read_record(options.run).scene.home().camera(*size),
        options.magnify,
        options.buffer,
        1.0 if options.cone is None else options.cone,
        BACKGROUNDS.get(options.background, BACKGROUNDS["black"]),
        options.split or (("cones", "second") if options.compare else ("cones",)),
        divide=not options.undivided,
        staging=staging,
        tone=Tone(options.exposure, options.tone),
        crop=crop_of(options.crop, options.run),
    )


def _from_cameras(options: Namespace, like: ViewRequest) -> list[ViewRequest]:
    rig, record = like.staging.lights, runs.read_record(options.run)
    # The dataset's own files have the convention that it was read with.
    dataset = Path(record.dataset)
    is_own_file = options.cameras.resolve().parent == (
        dataset if dataset.is_dir() else dataset.parent
    )
    convention = record.training.pose_convention if is_own_file else NATIVE
    cameras = read_cameras(options.cameras, record.scene.camera, rig is None, convention)
    return [
        replace(
            like,
            camera=camera.reframed(*options.size) if options.size else camera,
            staging=replace(like.staging, lights=lights if rig is None else rig),
        )
        for camera, lights in cameras
    ]


def _resampled(camera: Camera, options: Namespace) -> Camera:
    small = camera.shrunk(options.scale)
    check_size(*(size := (small.width * options.magnify, small.height * options.magnify)))
    return small.resized(*size)


def _subject(options: Namespace, session: Session) -> Comparison:
    if options.compare is None:
        if "second" in (options.split or ()):
            raise InputError("--split names a second run. Give it with --compare.")
        return Comparison(session.model)
    second = Session.open(options.compare, session.model.device)
    check_buffer(second.model, options.buffer, str(options.compare))
    return Comparison(session.model, second.model)
