"""Camera paths: keyframes, what lies between them, and their files."""
