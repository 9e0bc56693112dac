episodes: 50
scenarios:
  balance:
    game: gymnasium:CartPole-v1
    bounds: [0, 500]
strategies:
  mine: model.zip
  random: random
shifts:
  noisy: {perturb: {observation_noise: 0.2}}
  laggy: {perturb: {action_delay: 2}}
