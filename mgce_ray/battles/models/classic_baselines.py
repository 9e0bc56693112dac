"""Classic baselines: logistic regression, boosting, TrueSkill, LTD2 and Lanchester. Libraries load on first use."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.data_coverage import count_matrix
from mgce_ray.battles.models.predictor import TERRAIN_SCALE, ArrayPredictor
from mgce_ray.fitting.fit_loop import Weights


class Logistic(ArrayPredictor):
    """Logistic regression on the difference of the counts: a weight per unit, plus a shrunken offset per terrain."""

    def learn(self, battles: Battles, seed: int) -> Weights:
        from sklearn.linear_model import LogisticRegression

        features, outcome = self._features(battles), battles.outcome
        # Each battle counts as a win and as a loss, weighted by its outcome, which also takes care of draws.
        labels, weights = np.repeat([1, 0], len(outcome)), np.concatenate([outcome, 1 - outcome])
        fitted = LogisticRegression(C=2, fit_intercept=False, max_iter=300)
        return {"weights": fitted.fit(sparse.vstack([features, features]), labels, weights).coef_[0]}

    def logits(self, battles: Battles) -> np.ndarray:
        shared, *offsets = self.arrays["weights"].reshape(self.config.n_terrains + 1, -1)
        weights = (shared + TERRAIN_SCALE * np.array(offsets)) / self.config.coverage.mean_squad
        strength = (weights[battles.terrain[:, None, None], battles.units] * battles.counts).sum(2)
        return strength[:, 0] - strength[:, 1]

    def _features(self, battles: Battles) -> sparse.csr_array:
        armies = count_matrix(battles) @ sparse.diags_array(1 / self.config.coverage.mean_squad)
        differences = armies[0::2] - armies[1::2]
        on_terrain = [TERRAIN_SCALE * (battles.terrain == n) for n in range(self.config.n_terrains)]
        per_terrain = [sparse.diags_array(scale) @ differences for scale in on_terrain]
        return sparse.hstack([differences, *per_terrain], format="csr")


class Boosting(ArrayPredictor):
    """LightGBM on both sides' counts and the terrain, with each battle in both orders of the sides."""

    def learn(self, battles: Battles, seed: int) -> Weights:
        import lightgbm

        data = lightgbm.Dataset(self._features(battles), np.concatenate([battles.outcome, 1 - battles.outcome]))
        # The trees grow in size and number with the log.
        leaves = int(np.clip(len(battles) ** 0.5 / 4, 4, 64))
        options = {"objective": "cross_entropy", "num_leaves": leaves, "learning_rate": 0.1, "feature_fraction": 0.7}
        repeatable = {"verbose": -1, "seed": seed % 2**31, "deterministic": True, "num_threads": 1}
        booster = lightgbm.train(options | repeatable, data, int(np.clip(len(battles) / 15, 100, 800)))
        return {"trees": np.frombuffer(booster.model_to_string().encode(), np.uint8)}

    def logits(self, battles: Battles) -> np.ndarray:
        if not len(battles):
            return np.zeros(0)
        as_given, swapped = self._booster.predict(self._features(battles), raw_score=True).reshape(2, -1)
        return (as_given - swapped) / 2

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.arrays["trees"].tobytes().decode())

    def _features(self, battles: Battles) -> sparse.csr_matrix:
        armies, terrain = count_matrix(battles), sparse.eye_array(self.config.n_terrains, format="csr")[battles.terrain]
        a, b = armies[0::2], armies[1::2]
        return sparse.csr_matrix(sparse.block_array([[a, b, terrain], [b, a, terrain]]))


class TrueSkill(ArrayPredictor):
    """Each unit type is a player on each terrain, and its squad's size is the share of the game that it played."""

    def learn(self, battles: Battles, seed: int) -> Weights:
        import trueskill

        game = trueskill.TrueSkill(draw_probability=float(np.clip(np.mean(battles.outcome == 0.5), 1e-4, 0.9)), tau=0)
        ratings = [[game.create_rating()] * len(self.config.coverage.mean_squad) for _ in range(self.config.n_terrains)]
        shares = battles.counts / self.config.coverage.mean_squad[battles.units]
        for row in np.random.default_rng(seed).permutation(np.flatnonzero(battles.contested())):
            players, outcome = ratings[battles.terrain[row]], battles.outcome[row]
            teams = [units[share > 0] for units, share in zip(battles.units[row], shares[row], strict=True)]
            played = [share[share > 0].tolist() for share in shares[row]]
            with suppress(FloatingPointError, ValueError):  # an upset too great for the library's arithmetic
                rated = game.rate([[players[unit] for unit in team] for team in teams], [1 - outcome, outcome], played)
                for unit, rating in zip(np.concatenate(teams), [*rated[0], *rated[1]], strict=True):
                    players[unit] = rating
        return {"skill": np.array([[rating.mu / game.beta for rating in players] for players in ratings])}

    def logits(self, battles: Battles) -> np.ndarray:
        shares = battles.counts / self.config.coverage.mean_squad[battles.units]
        skill = (self.arrays["skill"][battles.terrain[:, None, None], battles.units] * shares).sum(2)
        return (skill[:, 0] - skill[:, 1]) / np.sqrt(np.square(shares).sum((1, 2)) + 1e-9)


class SquareLaw(ArrayPredictor):
    """The odds are the square of the ratio of the armies' values. It learns nothing but those values."""

    def learn(self, battles: Battles, seed: int) -> Weights:
        return {}

    def logits(self, battles: Battles) -> np.ndarray:
        values = (self.config.coverage.unit_value[battles.units] * battles.counts).sum(2)
        return 2 * np.log(values + 1e-9) @ [1, -1]


class Ltd2(ArrayPredictor):
    """Life-time damage: a unit is worth its damage per second times the root of its hit points."""

    unit_columns = ("hit_points", "ground_damage", "ground_cooldown")

    def learn(self, battles: Battles, seed: int) -> Weights:
        units = self.config.units
        assert units is not None
        ground, air = (units[f"{layer}_damage"] / units[f"{layer}_cooldown"] for layer in ("ground", "air"))
        columns = {
            "health": units["hit_points"],
            "flying": units["flying"],
            "ground": ground,
            "air": air,
        }
        return {name: values.to_numpy(float) for name, values in columns.items()}

    def logits(self, battles: Battles) -> np.ndarray:
        squad_stats = {name: values[battles.units] for name, values in self.arrays.items()}
        strength = np.log(self._strength(battles.counts, **squad_stats) + 1)
        return strength[:, 0] - strength[:, 1]

    def _strength(
        self, counts: np.ndarray, health: np.ndarray, flying: np.ndarray, ground: np.ndarray, air: np.ndarray
    ) -> np.ndarray:
        return (counts * np.sqrt(health) * np.maximum(ground, air)).sum(2)


class Lanchester(Ltd2):
    """The square law: total hit points times total damage per second, against the enemy's mix of air and ground."""

    def _strength(
        self, counts: np.ndarray, health: np.ndarray, flying: np.ndarray, ground: np.ndarray, air: np.ndarray
    ) -> np.ndarray:
        total = (counts * health).sum(2)
        enemy_air_share = ((counts * health * flying).sum(2) / np.maximum(total, 1e-9))[:, ::-1, None]
        return total * (counts * (enemy_air_share * air + (1 - enemy_air_share) * ground)).sum(2)
