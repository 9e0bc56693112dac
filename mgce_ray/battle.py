"""Who wins a battle of massed units. Each `mgce battle` command is the function of the same name here."""

from mgce_ray.api.battle.balance import balance
from mgce_ray.api.battle.compare import compare
from mgce_ray.api.battle.counter import counter
from mgce_ray.api.battle.explain import explain
from mgce_ray.api.battle.fight import fight
from mgce_ray.api.battle.fit import fit
from mgce_ray.api.battle.plan import plan
from mgce_ray.api.battle.predict import predict
from mgce_ray.api.battle.simulate import simulate

__all__ = ["balance", "compare", "counter", "explain", "fight", "fit", "plan", "predict", "simulate"]
