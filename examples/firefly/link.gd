## The least that speaks Godot RL Agents' protocol. In your own game, use the plug-in's Sync node.
extends Node

const ACTION_REPEAT := 8

var _stream := StreamPeerTCP.new()
var _ticks := 0
var _owes_step := false


static func argument(key: String, otherwise: String) -> String:
	for each in OS.get_cmdline_args():
		if each.begins_with("--%s=" % key):
			return each.get_slice("=", 1)
	return otherwise


func dial() -> bool:
	_stream.connect_to_host("127.0.0.1", int(argument("port", "11008")))
	while _stream.get_status() == StreamPeerTCP.STATUS_CONNECTING:
		_stream.poll()
	if _stream.get_status() != StreamPeerTCP.STATUS_CONNECTED:
		return false
	_stream.set_no_delay(true)
	return true


func _physics_process(_delta: float) -> void:
	_ticks += 1
	if (_ticks - 1) % ACTION_REPEAT:
		return
	var agents := get_tree().get_nodes_in_group("AGENT")
	if _owes_step:
		var step := {"type": "step", "obs": _each(agents, "get_obs")}
		step["reward"] = _each(agents, "get_reward")
		step["done"] = _each(agents, "get_done")
		_each(agents, "zero_reward")
		_each(agents, "set_done_false")
		_send(step)
	_owes_step = _serve(agents)


## Answers the trainer until it sends actions, or has gone.
func _serve(agents: Array) -> bool:
	while true:
		var header := _stream.get_data(4)
		var body := _stream.get_data(header[1].decode_u32(0)) if header[0] == OK else header
		var message = JSON.parse_string(body[1].get_string_from_utf8()) if body[0] == OK else {}
		match message.get("type", "close"):
			"env_info":
				var info := {"type": "env_info", "n_agents": agents.size()}
				info["observation_space"] = _each(agents, "get_obs_space")
				info["action_space"] = _each(agents, "get_action_space")
				_send(info)
			"reset":
				_send({"type": "reset", "obs": _each(agents, "get_obs")})
			"action":
				for i in agents.size():
					agents[i].set_action(message["action"][i])
				return true
			"close":
				set_physics_process(false)
				get_tree().quit()
				break
	return false


func _each(agents: Array, method: String) -> Array:
	return agents.map(func(agent): return agent.call(method))


func _send(message: Dictionary) -> void:
	_stream.put_string(JSON.stringify(message, "", false))
