## Catch the firefly, which can be seen only while it glows. In the dark it must be remembered.
## A meadow has the methods of the Godot RL Agents plug-in's AIController.
extends Node2D

const PIXELS := 100.0  # to a unit. The meadow goes from -1 to 1.
const EPISODE_TICKS := 800
const BLINK_TICKS := 64
const GLOW_TICKS := 16
const SPEED := 0.012  # units a tick
const REACH := 0.18
const MISS := 0.02  # the cost of swinging the net in vain

var policy_name := "shared_policy"

var _catcher: Vector2
var _firefly: Vector2
var _stick: Vector2
var _swings := false
var _ticks := 0
var _blink := 0
var _reward := 0.0
var _done := false


func _ready() -> void:
	add_to_group("AGENT")
	_begin()


func _physics_process(_delta: float) -> void:
	if _swings:
		var caught := _catcher.distance_to(_firefly) < REACH
		_reward += 1.0 if caught else -MISS
		_swings = false
		if caught:
			_release()
	var before := _catcher.distance_to(_firefly)
	_catcher = (_catcher + SPEED * _stick.limit_length()).clamp(-Vector2.ONE, Vector2.ONE)
	_reward += before - _catcher.distance_to(_firefly)
	_ticks += 1
	_blink += 1
	if _ticks == EPISODE_TICKS:
		_done = true
		_begin()
	queue_redraw()


func _draw() -> void:
	draw_rect(Rect2(-Vector2.ONE * (PIXELS - 2), Vector2.ONE * (2 * PIXELS - 4)), Color(0.07, 0.14, 0.12))
	draw_circle(_firefly * PIXELS * 0.9, 7.0 if _glows() else 2.0, Color.YELLOW if _glows() else Color.DIM_GRAY)
	draw_arc(_catcher * PIXELS * 0.9, REACH * PIXELS * 0.9, 0.0, TAU, 24, Color.LIGHT_BLUE, 2.0)


func get_obs() -> Dictionary:
	var seen := _firefly - _catcher if _glows() else Vector2.ZERO
	return {"obs": [_catcher.x, _catcher.y, seen.x, seen.y, float(_glows())]}


func get_obs_space() -> Dictionary:
	return {"obs": {"size": [5], "space": "box"}}


func get_action_space() -> Dictionary:
	return {
		"move": {"size": 2, "action_type": "continuous"},
		"swing": {"size": 2, "action_type": "discrete"},
	}


func set_action(action: Dictionary) -> void:
	_stick = Vector2(action["move"][0], action["move"][1])
	_swings = int(action["swing"]) == 1


func get_reward() -> float:
	return _reward


func zero_reward() -> void:
	_reward = 0.0


func get_done() -> bool:
	return _done


func set_done_false() -> void:
	_done = false


func set_heuristic(_who: String) -> void:
	pass


func _glows() -> bool:
	return _blink % BLINK_TICKS < GLOW_TICKS


func _begin() -> void:
	_catcher = Vector2.ZERO
	_ticks = 0
	_release()


func _release() -> void:
	_firefly = Vector2(randf_range(-0.9, 0.9), randf_range(-0.9, 0.9))
	_blink = 0
