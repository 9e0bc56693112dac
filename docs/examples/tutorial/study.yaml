episodes: 40
scenarios:
  long_pole:
    game: cartpole:make
    params: {length: {grid: [1.0, 1.5, 2.0]}}
    capabilities: [physics]
    bounds: [0, 200]
  weak_motor:
    game: cartpole:make
    params: {force: {grid: [2, 3, 5]}}
    capabilities: [physics]
    bounds: [0, 200]
  noisy_sensors:
    game: cartpole:make
    perturb: {observation_noise: {grid: [0.1, 0.2, 0.4]}}
    capabilities: [noise]
    bounds: [0, 200]
strategies:
  sb3: checkpoints/*.zip
  random: random
shifts:
  laggy: {perturb: {action_delay: 5}}
