"""Structure from motion, through pycolmap. It runs in `engine.apart`, so without torch."""

ADVICE = (
    "To place more, walk around the subject rather than turn on the spot, let each photo overlap "
    "the last by two thirds, keep the scene still and the zoom fixed, and avoid blur, blank walls "
    "and mirrors. 40 to 150 photos, or a slow video of up to a minute, usually do."
)
