episodes: 50
scenarios:
  open:
    game: mpe2.simple_tag_v4:parallel_env
    params: {num_obstacles: {grid: [0, 1]}}
    capabilities: [chasing]
    controls: ["adversary_*"]
    others: random
  cluttered:
    game: mpe2.simple_tag_v4:parallel_env
    params: {num_obstacles: {grid: [4, 6]}}
    capabilities: [navigation]
    controls: ["adversary_*"]
    others: random
strategies:
  chase: players:chase
  lead: players:lead
  random: random
shifts:
  smart_prey: {others: "players:flee"}
