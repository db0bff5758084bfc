## Sixteen meadows, played by a trainer if one is listening, or else by the bot in res://bot.
extends Node2D

const Meadow := preload("meadow.gd")
const Link := preload("link.gd")
const PLAYER := "res://bot/player.gd"
const SIDE := 4

var _returns: Array[float] = []


func _ready() -> void:
	seed(int(Link.argument("env_seed", "1")))
	for i in SIDE * SIDE:
		var meadow := Meadow.new()
		meadow.position = (Vector2(i % SIDE, floorf(float(i) / SIDE)) * 2.0 + Vector2.ONE) * Meadow.PIXELS
		add_child(meadow)
	var link := Link.new()
	if link.dial():
		add_child(link)
		return
	link.free()
	if not ResourceLoader.exists(PLAYER):
		printerr("Error: no trainer is listening, and there is no %s." % PLAYER)
		get_tree().quit(1)
		return
	var player: Node = load(PLAYER).new()
	player.episode_ended.connect(_count)
	add_child(player)


## With --episodes=N, the game says how the bot did, and ends.
func _count(_agent: Node, episode_return: float) -> void:
	_returns.append(episode_return)
	if _returns.size() == int(Link.argument("episodes", "0")):
		print("mean return ", _returns.reduce(func(a, b): return a + b) / _returns.size())
		get_tree().quit()
