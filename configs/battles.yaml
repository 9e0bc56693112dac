# Random armies in the built-in simulator. Copy this file and battle_units.csv to change the game.
seed: 0
battles:
  count: 60000
  units: battle_units.csv
  terrains: [plain, corridor, bush]
  budget: [600, 6000]     # a battle's budget is drawn from this range, log-uniformly
  imbalance: 1.5          # one side gets up to this many times the other's
  max_squads: 4
