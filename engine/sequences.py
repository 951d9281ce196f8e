"""Steps whose multiples, less their whole parts, spread evenly."""

GOLDEN_STEP = 0.6180339887498949  # along a line: the inverse golden ratio
PLASTIC_STEPS = (0.7548776662466927, 0.5698402909980532)  # over a square: inverse plastic powers
