# Six scripted and five learnt strategies in the 3D pursuit game: four capabilities, two shifts.
# `shaping` changes only the rewards that the learnt ones were trained on.
seed: 0
episodes: 200

scenarios:
  hunting:                # the evader hides, and must be found first
    game: pursuit
    capabilities: [hunting]
    variants: 8
    score: speed
    horizon: 150
    params:
      shaping: 1
      evader: hide
      evader_speed: {uniform: [0.3, 0.6]}
      sight: {uniform: [0.35, 0.55]}
  efficiency:             # it ignores the pursuers and outruns them, so only heading it off is quick
    game: pursuit
    capabilities: [efficiency]
    variants: 8
    score: speed
    horizon: 80
    params:
      shaping: 1
      evader: patrol
      evader_speed: {uniform: [1.2, 1.8]}
      capture_radius: {uniform: [0.07, 0.1]}
  collaboration:          # a capture takes two pursuers at once
    game: pursuit
    capabilities: [collaboration]
    variants: 8
    score: speed
    horizon: 150
    params:
      shaping: 1
      captors: 2
      evader_speed: {uniform: [1.0, 1.3]}
      capture_radius: {uniform: [0.16, 0.26]}
  robustness:             # noisy senses, late and slipping actions
    game: pursuit
    capabilities: [robustness]
    variants: 8
    score: speed
    params:
      shaping: 1
      evader_speed: {uniform: [0.5, 0.7]}
      capture_radius: 0.16
    perturb:
      observation_noise: {uniform: [0.15, 0.35]}
      action_delay: {choice: [0, 1, 2]}
      action_noise: {uniform: [0.0, 0.1]}

strategies:
  naive: naive
  voronoi: voronoi
  interceptor: interceptor
  sweeper: sweeper
  tracker: tracker
  random: random
  sac: zoo:sac
  ppo: zoo:ppo
  td3: zoo:td3
  masac: zoo:masac
  mappo: zoo:mappo

shifts:
  obstacles: {params: {obstacles: 8}}
  new_evader: {params: {evader: dodge}}
