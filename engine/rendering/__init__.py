"""From a model and a camera to pictures and scores."""
