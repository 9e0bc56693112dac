episodes: 20
scenarios:
  mass:
    game: gymnasium:InvertedPendulum-v5
    horizon: 200
    scale: {model.body_mass: {grid: [0.1, 0.3, 1, 3, 10]}}
    capabilities: [physics]
    bounds: [0, 200]
  gravity:
    game: gymnasium:InvertedPendulum-v5
    horizon: 200
    scale: {model.opt.gravity: {grid: [1, 3, 6]}}
    capabilities: [physics]
    bounds: [0, 200]
  noise:
    game: gymnasium:InvertedPendulum-v5
    horizon: 200
    perturb: {observation_noise: {grid: [0, 0.05, 0.2]}}
    capabilities: [sensing]
    bounds: [0, 200]
strategies:
  a2c: {runs: "a2c/seed{run}/model_{step}_steps.zip"}
  ppo: {runs: "ppo/seed{run}/model_{step}_steps.zip"}
  trpo: {runs: "trpo/seed{run}/model_{step}_steps.zip"}
shifts:
  lag: {perturb: {action_delay: 2}}
