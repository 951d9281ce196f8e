"""What nervgrid takes to be likely of a surface, where the photos leave it in doubt."""

from jaxtyping import Float
from torch import Tensor

from engine.lighting.beams import Surface
from engine.models.nervgrid_settings import NervGridSettings

_DARK = 0.03
_ALBEDO_EDGE, _NORMAL_EDGE = 0.1, 0.15  # a change past these costs little more


def oddness(
    surface: Surface, sloped: Float[Tensor, "points 3"] | None, settings: NervGridSettings
) -> Float[Tensor, " points"]:
    """`sloped` holds the density's normals, if the surface's own are predicted."""
    # On the logit, so that it holds even where the sigmoid is flat.
    losses = settings.roughness_guide * surface.roughness.logit(1e-6).square()
    if surface.specular is not None:
        losses = losses + settings.specular_guide * (1 - surface.specular)
    if sloped is None:
        return losses
    # Photos say much about normals, and through this they also say it of the shape.
    pulls = (
        settings.normal_guide * sloped.detach() * surface.normals
        + settings.shape_guide * sloped * surface.normals.detach()
    )
    return losses - pulls @ pulls.new_ones(3)


def unevenness(
    here: Surface, there: Surface, settings: NervGridSettings
) -> Float[Tensor, " points"]:
    """Under one light, only a taste for smoothness tells albedo from normals and shadows."""
    albedo = _forgiving((here.albedo + _DARK).log() - (there.albedo + _DARK).log(), _ALBEDO_EDGE)
    normals = _forgiving(here.normals - there.normals, _NORMAL_EDGE)
    return settings.even_albedo * albedo + settings.even_normals * normals


def _forgiving(gaps: Float[Tensor, "points 3"], edge: float) -> Float[Tensor, " points"]:
    return edge * (gaps.square() @ gaps.new_ones(3) / edge**2).log1p()
