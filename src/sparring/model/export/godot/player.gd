## Lets the bots play. Put this on a node in place of the plug-in's Sync node.
extends Node

signal episode_ended(agent: Node, episode_return: float)

const BOTS := {}  # by policy_name

## Physics ticks to a decision. It must be what the Sync node had in training.
@export var action_repeat := 8
## Whether actions are drawn as in training. If not, the likeliest is taken.
@export var sample := true

var _bots := {}
var _returns := {}
var _ticks := 0


func _physics_process(_delta: float) -> void:
	_ticks += 1
	if (_ticks - 1) % action_repeat:
		return
	var agents := get_tree().get_nodes_in_group("AGENT")
	# All look before any acts, as in training.
	var observations := agents.map(_look)
	for i in agents.size():
		agents[i].set_action(_bots[agents[i]].act(observations[i]))


func _look(agent: Node) -> Dictionary:
	if not _bots.has(agent):
		var kind: GDScript = BOTS.values()[0] if BOTS.size() == 1 else BOTS[agent.policy_name]
		_bots[agent] = kind.new()
		_bots[agent].sample = sample
		_returns[agent] = 0.0
		agent.set_heuristic("model")
		agent.tree_exited.connect(_forget.bind(agent), CONNECT_ONE_SHOT)
	var observation: Dictionary = agent.get_obs()
	_returns[agent] += agent.get_reward()
	agent.zero_reward()
	if agent.get_done():
		agent.set_done_false()
		episode_ended.emit(agent, _returns[agent])
		_returns[agent] = 0.0
		_bots[agent].reset()
	return observation


func _forget(agent: Node) -> void:
	_bots.erase(agent)
	_returns.erase(agent)
