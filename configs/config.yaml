# Every setting, with its default. Override any of them as key=value: see docs/command_line.md.
# A game changes some in a defaults.yaml of its own. `--cfg job` prints the result.
defaults:
  - schema
  - _self_
  - game_defaults

mode: train
game: towerfall  # an installed game, gym:ID, pettingzoo:MODULE, godot:PATH or godot:editor
seed: 0
device: auto  # cpu, cuda or cuda:N; auto takes CUDA where it works
out: .  # where data/, runs/ and models/ go
report: null  # a file, for the result as JSON
resume: false  # true carries on the newest run of this mode and game, if any; or a run's name
name: null  # what to call this run, in listings and wherever a run is asked for
group: null  # runs of one group are listed and compared together
smoke_test: false  # true keeps this run's results from displacing `latest` and `most_recent_*`
python_rules: false  # true runs a kit game's rules uncompiled, to debug them: see docs/debugging.md

# evaluate, validate and play
team1: most_recent_rl  # the champion for play, and for export until something is trained; hard, for levels
team2: expert  # here and below, a game with no expert has its strongest scripted player, or random
agents: null  # for evaluate: a list plays a round robin, in place of the two teams
matches: null  # 1,000 in the simulator, or 100 episodes; live.rooms on a live server; no end in a window
human_player: false  # for play: you take a seat of team1

# verify
traces: null  # a file of recorded matches

environment:  # null takes the game's own default
  max_ships: null  # players in a match
  world_size: null  # [width, height] of generated maps
  match_seconds: null  # 1 to 3,600; in a game with no clock, decisions
  maps: []  # map files or folders; none means generated maps
  generated_maps: 256
  max_delay_ticks: 3  # each seat's inputs are late by 0 to this many ticks
  copies: null  # that PPO steps at once, in place of train.rl.matches
  # The rest are for a game that runs its own rules: see docs/your_game.md.
  options: {}  # keywords for its constructor, or for starting Godot
  workers: null  # processes that step the copies; 0 steps them in this one
  teams: null  # a number for each of PettingZoo's agents; by default, as their rewards suggest
  timeout_seconds: 60  # a process that is silent for so long is started again

collect:
  rows: null  # overrides the rows below
  small:
    rows: 30000
    matches: 64
  massive:
    rows: 600000
    matches: 2048  # stepped at once, at most, and on a CPU no more than 256
  agent: null  # a bot that demonstrates, in place of the expert
  watch: null  # record others' play at live.url; by default in the collecting modes, if the game can
  skill:
    expert_share: 0.3  # of matches, in which every player has full skill
    lowest: 0.6  # elsewhere, skills are uniform from this to 1
  render_mode: none  # human shows one of the matches in a window, and keeps to its pace

world_model:
  data: null  # files, folders or globs; by default the game's latest data set under `out`
  size: small  # or tiny or large; auto is large on a GPU and small on a CPU
  width: null  # these two override the size
  blocks: null
  shared_pass: null  # seats share one pass of the network; by default, if the game is public
  epochs: 1
  lanes: 24
  segment: 32
  optimizer: muon  # or adam
  learning_rate: 0.005
  warmup_updates: 50
  scheduler:
    type: warmup_constant  # or sweep the rate: exponential_range_test first, then linear_range_test
    start_lr: 1.0e-6  # of a range test
    end_lr: null  # 0.5 for the linear test and 1 for the exponential one
  averaged_updates: 50  # the saved weights are a running mean over about this many
  state_weight: 1.0  # 0 is imitation alone
  value_weight: 0.5
  threat_weight: 6.0  # how many times a choice counts if its seat sees a projectile
  two_step: true  # every other time, the player head's features are of its own last prediction
  validation_share: 0.03
  clone: null  # the name of the one bot to imitate, in recordings of a server

eval_wm:
  model: most_recent_world_model  # or a weights file
  windows: 2048  # each from a match of its own, on held-out maps
  context: 16  # decisions that the model sees before the start
  steps: 50
  page: null  # by default eval_wm.html in the run's folder

train:
  # Stages that are set true run. If none is, all run but those set false.
  # With nobody to demonstrate, and no world_model.data, PPO runs alone, from scratch.
  run_collect: null
  run_world_model: null
  run_rl: null
  real_steps: null  # seats' decisions for collection and PPO together, in place of rl.steps
  rl:
    source: auto  # of PPO's steps: real, imagined, or whichever is sooner at the game's speed
    on_server: null  # live.url is the real game; by default, if `source` is given
    policy_type: world_model  # or mlp, or a registered network
    start: null  # weights, or `scratch`; by default most_recent_bc, and scratch for the MLP
    seats: null  # sizes of match to mix, as in [2,2,6]; by default environment.max_ships
    mlp_width: 128
    mlp_layers: 2
    recipe: auto  # which defaults below; auto goes by policy_type and start
    tuned:
      world_model:
        steps: 2000000
        minibatches: 4
        epochs: 1
        optimizer: muon  # or adam
        learning_rate: 0.003
        value_weight: 4.0
        entropy_weight: 0.01
        state_weight: 0.2
        opponents: {self: 0.5, expert: 0.45}
      scratch:  # the world model, not pretrained
        steps: 5500000
        minibatches: 4
        epochs: 1
        optimizer: muon
        learning_rate: 0.004
        value_weight: 4.0
        entropy_weight: 0.01
        state_weight: 0.0
        opponents: {self: 0.3, expert: 0.45}
      mlp:
        steps: 7000000
        minibatches: 4
        epochs: 2
        optimizer: muon
        learning_rate: 0.004
        value_weight: 4.0
        entropy_weight: 0.01
        state_weight: 0.0
        opponents: {self: 0.3, expert: 0.45}
    steps: ${.tuned.${.recipe}.steps}  # decisions of learning seats
    patience: 0  # with no budget: steps without improvement, before the rate falls; 0 takes `steps`
    matches: 512  # stepped at once, over all ranks
    segment: 32
    minibatches: ${.tuned.${.recipe}.minibatches}
    epochs: ${.tuned.${.recipe}.epochs}
    optimizer: ${.tuned.${.recipe}.optimizer}
    learning_rate: ${.tuned.${.recipe}.learning_rate}
    scale_rate: null  # lower it for a world model larger than `small`; by default, unless it is given
    gamma: 0.985
    gae_lambda: 0.9
    clip: 0.2
    target_kl: 0.0  # the learning rate falls while approx_kl is above this; 0 leaves it alone
    value_weight: ${.tuned.${.recipe}.value_weight}
    entropy_weight: ${.tuned.${.recipe}.entropy_weight}
    state_weight: ${.tuned.${.recipe}.state_weight}
    value_warmup: 0.02  # share of the steps in which only the critic learns
    anchor_weight: 0.01  # of the KL term to the starting policy
    anchor_share: 0.2  # of the steps, over which it fades
    opponents: {}  # shares of the matches. One key changes the tuned mix; a mapping replaces it.
    rewards:  # the game's own, as `game`, plus its weighted terms: see docs/training.md#rewards
      preset: sparse
      presets: {sparse: {}}  # a game adds its own
      weights: {}  # changes to the preset
      fade_share: 1.0  # of the steps, over which the terms' weights fall in a line
      fade_to: 0.0  # to this share of themselves
      team_share: 0.5  # of a seat's reward, which is its team's mean and not its own
      rival_share: 0.0  # of the mean of its rivals' rewards, which is taken from it
  imagination:  # see docs/imagination.md
    copies: null  # of the real game; by default a few, or environment.copies
    round_steps: 192  # real steps between two fits, at least
    growth: 0.15  # or this share of those so far
    fit_updates: 100  # of the world model in the smallest round; they grow with a round's root
    imagined_steps: 40000  # of PPO, likewise
    learning_rate: 0.01  # of the world model
    horizon: 32  # imagined decisions from a real state
    matches: 256  # imagined at once, over all seats
    minibatches: 8
    entropy_weight: null  # 0.04 over the number of heads, or 0.01 if that is more or one is continuous
    patience: 5000  # real steps without improvement, times the root of the seats that play
    model: {width: 128, blocks: 2, components: 4}
  evaluation:  # of the finished bot, in the simulator, on held-out maps
    opponents: [expert]
    matches: 400
    seconds: 30  # unless `matches` is given, a slow game plays fewer, to take about so long
  validation:  # on the live server
    opponent: expert
    every_steps: 1000000  # 0 turns live play off
    rooms: 6  # at most, while training goes on; the finished bot plays in live.rooms
    match_seconds: null  # at most, of these matches; mode=validate plays whole ones

league:  # generations that share train.rl.steps, with these opponents in place of train.rl.opponents
  generations: 0  # 0 is plain PPO
  pool_size: 8  # the newest promoted generations that are kept as opponents
  at_once: 3  # of the scripted levels, and of the generations, that one generation meets
  selection: hardest  # by (1 - win rate)^2; or random or in_turn
  shares: {self: 0.4, scripted: 0.35, generations: 0.25}  # of the matches
  curriculum: null  # scripted levels, easy to hard; null is all of them
  advance_at: 0.6  # the win rate against the hardest level so far at which the next joins
  enemies: null  # [fewest, most] in a training match; null is as environment.max_ships has it
  matches: 400  # of a candidate against the best, and against the last level; others get a quarter
  try_likeliest: false  # a generation takes its likeliest action, if that surely beats sampling
  exploiters:  # after each generation, one trains against it alone: see docs/league.md
    step_share: 0.0  # of train.rl.steps, which they take; 0 trains none
    match_share: 0.25  # of the main agent's matches, beside league.shares
    lifetime: 1  # generations that one trains on for, unless it surely wins; then it is reset

ablation:
  arms: [scratch, imitation, dynamics, mlp]
  seeds: [0, 1, 2]
  # Of PPO. Arms that learn less from a step get more of them.
  steps: {scratch: 3000000, imitation: 2000000, dynamics: 2000000, mlp: 7000000}
  opponent: expert
  matches: 300  # for each point of a curve

sweep:  # see docs/runs.md#searching-for-settings
  space: {}  # as in {train.rl.learning_rate: "log(1e-3,1e-2)"}; by default PPO's main settings
  trials: 20  # the first has the settings as they are given
  seconds: null  # of all trials, after which none begins
  seeds: null  # a trial's score is the mean over these; by default `seed` alone
  metric: null  # of a run's report; by default its win rate, or else its return, or else val_loss
  minimize: null  # by default, only val_loss and real_steps
  prune: true  # stop a trial that falls behind the median of the finished ones

models:  # with neither, mode=models lists the registry
  show: null  # an id, or best
  compare: null  # a list of them

dashboard:
  runs: null  # a list of runs, or all; by default the game's newest training run
  page: null  # by default dashboard.html in the run's folder, or in runs/ for several

export:  # of team1, which plays `matches` (200) against team2 for its model card
  folder: null  # by default a new one, in models/GAME/export/
  format: null  # onnx; or c, godot or tankroyale, which add a whole bot; by default the game's own
  name: Sparring  # of a Tank Royale bot and its directory, or the start of a C library's names

play:
  physics: simulator  # or world_model
  model: null  # for that and for predicted paths; by default a team's own, or else the champion's
  overlays: null  # whether they show at first; by default, unless a person plays
  speed: 1.0  # 0.1 to 8
  seat: 0  # a person's; team1 is that seat's team
  record: true  # a person's play, as demonstrations in data/demonstrations/

replay:
  save: false  # in play, evaluate and validate: write the matches to replays/
  limit: 24  # of the matches of evaluate or validate, only so many are saved; up to 256
  file: null  # for mode=replay: a file or a list; by default the newest under `out`
  export: null  # a .gif, .mp4, .json or .replay file to write, with no window
  start: 0  # seconds
  seconds: null  # of the export; by default, to the end
  height: null  # 400 pixels for a GIF and 720 for an MP4
  fps: null  # 25 and 60

live:
  url: null  # an embedded server
  rooms: 24  # at most: fewer if the machine falls behind
  save_maps: null  # a folder, into which mode=verify copies that server's maps
  tolerance: 2.0e-6  # the link: the share of a field's size by which mode=verify lets it differ
  bots: []  # Tank Royale: bot directories or names of connected bots, in place of team2
  turns_a_second: -1  # Tank Royale: the pace that the server is set to; -1 is no limit
  turn_seconds: 0.03  # Tank Royale: the time that a bot has for a turn

serve:  # with live.url, only the bot service runs, for that server
  host: 127.0.0.1
  port: 4000  # 0 is any that is free
  bot_port: 8080  # null starts no bot service, and uses BOT_SERVICE_URL if it is set
  origins: []  # other web pages that may play and add bots, such as http://localhost:3000
  secret: null  # needed off loopback; never printed or saved. Prefer SPARRING_SECRET.

checkpoints:
  every_seconds: 30  # 0 is at every chance; when they are taken does not change the result
  keep: 3  # with 1, a damaged one has none to fall back to

cpu:  # see docs/training.md#on-a-cpu
  precision: auto  # of the products that find gradients: bfloat16 or float32; auto is the quicker

gpu:  # see docs/training.md#on-a-gpu
  precision: auto  # of Mamba2's scan: bfloat16 or float32; auto is bfloat16
  sized: []  # the sizes that are chosen to fit memory, unless they are given: see config_gpu.yaml
  memory_share: 0.5  # of the free memory, which those may take

cluster:  # see docs/training.md
  engine: local  # or ray; cluster=ray says the same
  address: null  # HOST:PORT of a Ray cluster that this machine is in; null starts one here
  workers: null  # ranks to start; null is one process, or on Ray every GPU or core

runs:
  stop: null  # a run's name, or `latest`, the newest that is running
  wait_seconds: 60  # for it to stop; 0 only asks

clean:  # mode=clean shows what takes the space under `out`
  delete: []  # of leftovers, old_data, latest_data and checkpoints

bench:  # see docs/results.md
  games: null  # a list; by default `game` alone
  parts: null  # of limit, simulator, gymnasium, collection, pretraining, ppo, inference, start and strength
  matches: null  # these three are lists, in place of each part's own
  lanes: null  # of pretraining
  threads: null
  repeats: 5  # at most: fewer if time is short
  repeat_seconds: 0.2  # at least, of each repeat
  seconds: 240  # for the whole run, compiling included; strength has no limit if `parts` names it
  strength:  # seconds from a training command to weights that beat team2
    networks: [world_model, mlp]
    seeds: [0, 1, 2]
    marks: [0.5, 0.75, 0.9]  # win rates
    matches: 400  # by which weights are judged, off the clock

logging:  # besides metrics.jsonl and metrics.csv; each needs the extra of its name
  tensorboard: false
  wandb: false
  wandb_mode: offline  # or online
  wandb_project: sparring
  wandb_entity: null  # the account's default
