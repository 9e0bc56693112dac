"""A checkpoint format: JSON that says to act while one feature is above a threshold."""

import json

from mgce_ray.policies.policy import Policy


class Threshold(Policy):
    def __init__(self, seat, feature, threshold):
        super().__init__(seat)
        self.feature, self.threshold = feature, threshold

    def act(self, turn):
        return (turn.observations[:, self.feature] > self.threshold).astype(int)


def load_toy(path, spec, seat, root):
    return Threshold(seat, **json.loads(path.read_text()))
