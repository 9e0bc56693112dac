"""Baselines from libraries, and the two that need only a units table. Each library is imported when it is used."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mgce_ray.battles.battle_arrays import Battles
from mgce_ray.battles.models.data_support import count_matrix
from mgce_ray.battles.models.predictor import ArrayPredictor
from mgce_ray.fitting.fit_loop import Weights


class Logistic(ArrayPredictor):
    """On the difference of the counts: one weight per unit, plus a more cautious one per unit and terrain."""

    def learn(self, battles: Battles, seed: int) -> Weights:
        from sklearn.linear_model import LogisticRegression

        features, outcome = self._features(battles), battles.outcome
        # Each battle counts as a win and as a loss, weighted by its outcome, which also takes care of draws.
        labels, weights = np.repeat([1, 0], len(outcome)), np.concatenate([outcome, 1 - outcome])
        fitted = LogisticRegression(C=2, fit_intercept=False, max_iter=300)
        return {"weights": fitted.fit(sparse.vstack([features, features]), labels, weights).coef_[0]}

    def logits(self, battles: Battles) -> np.ndarray:
        shared, *own = self.arrays["weights"].reshape(self.setup.terrains + 1, -1)
        weights = (shared + 0.3 * np.array(own)) / self.setup.support.typical
        strength = (weights[battles.terrain[:, None, None], battles.units] * battles.counts).sum(2)
        return strength[:, 0] - strength[:, 1]

    def _features(self, battles: Battles) -> sparse.csr_array:
        armies = count_matrix(battles) @ sparse.diags_array(1 / self.setup.support.typical)
        gaps = armies[0::2] - armies[1::2]
        own = [sparse.diags_array(0.3 * (battles.terrain == n)) @ gaps for n in range(self.setup.terrains)]
        return sparse.hstack([gaps, *own], format="csr")


class Boosting(ArrayPredictor):
    """LightGBM on both sides' counts and the terrain, trained and asked both ways round."""

    def learn(self, battles: Battles, seed: int) -> Weights:
        import lightgbm

        data = lightgbm.Dataset(self._features(battles), np.concatenate([battles.outcome, 1 - battles.outcome]))
        leaves = int(np.clip(len(battles) ** 0.5 / 4, 4, 64))
        options = {"objective": "cross_entropy", "num_leaves": leaves, "learning_rate": 0.1, "feature_fraction": 0.7}
        quiet = {"verbose": -1, "seed": seed % 2**31, "deterministic": True, "num_threads": 1}
        booster = lightgbm.train(options | quiet, data, int(np.clip(len(battles) / 15, 100, 800)))
        return {"trees": np.frombuffer(booster.model_to_string().encode(), np.uint8)}

    def logits(self, battles: Battles) -> np.ndarray:
        if not len(battles):
            return np.zeros(0)
        forth, back = self._booster.predict(self._features(battles), raw_score=True).reshape(2, -1)
        return (forth - back) / 2

    @cached_property
    def _booster(self) -> Any:
        import lightgbm

        return lightgbm.Booster(model_str=self.arrays["trees"].tobytes().decode())

    def _features(self, battles: Battles) -> sparse.csr_matrix:
        armies, terrain = count_matrix(battles), sparse.eye_array(self.setup.terrains, format="csr")[battles.terrain]
        a, b = armies[0::2], armies[1::2]
        return sparse.csr_matrix(sparse.block_array([[a, b, terrain], [b, a, terrain]]))


class TrueSkill(ArrayPredictor):
    """Each unit type is a player on each terrain, and its squad's size is the share of the game that it played."""

    def learn(self, battles: Battles, seed: int) -> Weights:
        import trueskill

        game = trueskill.TrueSkill(draw_probability=float(np.clip(np.mean(battles.outcome == 0.5), 1e-4, 0.9)), tau=0)
        ratings = [[game.create_rating()] * len(self.setup.support.typical) for _ in range(self.setup.terrains)]
        shares = battles.counts / self.setup.support.typical[battles.units]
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
        shares = battles.counts / self.setup.support.typical[battles.units]
        skill = (self.arrays["skill"][battles.terrain[:, None, None], battles.units] * shares).sum(2)
        return (skill[:, 0] - skill[:, 1]) / np.sqrt(np.square(shares).sum((1, 2)) + 1e-9)


class Ltd2(ArrayPredictor):
    """Life-time damage: a unit is worth its damage per second times the root of its hit points."""

    needs = ("hit_points", "ground_damage", "ground_cooldown")

    def learn(self, battles: Battles, seed: int) -> Weights:
        units = self.setup.units
        assert units is not None
        ground, air = (units[f"{kind}_damage"] / units[f"{kind}_cooldown"] for kind in ("ground", "air"))
        columns = {
            "health": units["hit_points"],
            "flying": units["flying"],
            "ground": ground,
            "air": air,
        }
        return {name: values.to_numpy(float) for name, values in columns.items()}

    def logits(self, battles: Battles) -> np.ndarray:
        strength = np.log(self._strength(battles.counts, **{n: v[battles.units] for n, v in self.arrays.items()}) + 1)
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
        aloft = ((counts * health * flying).sum(2) / np.maximum(total, 1e-9))[:, ::-1, None]
        return total * (counts * (aloft * air + (1 - aloft) * ground)).sum(2)
