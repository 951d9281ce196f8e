"""`export`: a run's mesh, its recovered light, or a camera path."""

from argparse import Namespace

from app.commands.lookup import crop_of, find_dataset, path_of
from app.terminal import announce_device, watch
from engine.errors import InputError
from engine.export.environments import write_environment
from engine.export.mesh import USUAL_TRIANGLES, MeshOutput, export_mesh
from engine.paths.files import write_path
from engine.training.session import Session


def run(options: Namespace) -> int:
    if bool(options.save_path) != bool(options.path):
        raise InputError("--save-path and --path go together. Give both, or neither.")
    if options.save_path:
        session = Session.open(options.run, announce_device(options.device))
        write_path(options.save_path, path_of(options, session))
        print(f"Wrote {options.save_path}")
        return 0
    if options.environment:
        session = Session.open(options.run, announce_device(options.device))
        write_environment(options.environment, session.environment, session.model.scene)
        print(f"Wrote {options.environment}")
        return 0
    output = MeshOutput(options.mesh, options.triangles or USUAL_TRIANGLES, options.resolution)
    output.check()
    session = Session.open(options.run, announce_device(options.device))
    if options.dataset or not session.model.scene.has_alpha:
        find_dataset(session, options.dataset)
    photos = watch(session.photo_cameras())
    triangles = watch(
        export_mesh(session.model, photos, crop_of(options.crop, options.run), output)
    )
    print(f"Wrote {triangles:,} triangles to {options.mesh}")
    return 0
