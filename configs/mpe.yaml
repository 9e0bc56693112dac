# The thirteen learnt strategies of the zoo in three particle games with walls, and obstacles as the shift.
seed: 0
episodes: 200

scenarios:
  spread:
    game: spread
    capabilities: [coordination]
    variants: 4
    score: speed
    params: {walls: true, goal_radius: {uniform: [0.3, 0.45]}}
  spread_noisy:
    game: spread
    capabilities: [coordination, robustness]
    variants: 4
    score: speed
    params: {walls: true, goal_radius: {uniform: [0.35, 0.5]}}
    perturb: &noise
      observation_noise: {uniform: [0.0, 0.1]}
      action_noise: {uniform: [0.05, 0.25]}
  speaker_listener:
    game: speaker_listener
    capabilities: [communication]
    variants: 4
    score: speed
    params: {walls: true, goal_radius: {uniform: [0.15, 0.3]}}
  speaker_listener_noisy:
    game: speaker_listener
    capabilities: [communication, robustness]
    variants: 4
    score: speed
    params: {walls: true, goal_radius: {uniform: [0.15, 0.3]}}
    perturb: *noise
  tag:
    game: tag
    capabilities: [chasing]
    variants: 4
    score: speed
    controls: ["adversary_*"]
    others: scripted
    params: {walls: true, shaping: 5, prey_speed: {uniform: [0.6, 1.3]}}
  tag_noisy:
    game: tag
    capabilities: [chasing, robustness]
    variants: 4
    score: speed
    controls: ["adversary_*"]
    others: scripted
    params: {walls: true, shaping: 5, prey_speed: {uniform: [0.6, 1.0]}}
    perturb: *noise

strategies:
  iql: zoo:iql
  vdn: zoo:vdn
  qmix: zoo:qmix
  dcg: zoo:dcg
  qtran: zoo:qtran
  coma: zoo:coma
  masac: zoo:masac
  isac: zoo:isac
  mappo: zoo:mappo
  ippo: zoo:ippo
  matd3: zoo:matd3
  maddpg: zoo:maddpg
  iddpg: zoo:iddpg

shifts:
  obstacles: {params: {obstacles: 3}}
