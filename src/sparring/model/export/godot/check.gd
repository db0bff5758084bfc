## Holds the bots to the outputs that Sparring gave, and times them:
## godot --headless --path PROJECT --script res://FOLDER/check.gd
extends SceneTree

const TOLERANCE := 1e-4


func _init() -> void:
	var folder: String = get_script().resource_path.get_base_dir()
	var samples: Dictionary = JSON.parse_string(FileAccess.get_file_as_string(folder.path_join("sample.json")))
	var sound := true
	for file in samples:
		var bot = load(folder.path_join(file)).new()
		var most := 0.0
		var times := []
		for decision in samples[file]:
			if decision.first:
				bot.reset()
			var started := Time.get_ticks_usec()
			var found: PackedFloat32Array = bot.logits(decision.observation)
			times.append((Time.get_ticks_usec() - started) / 1000.0)
			for i in decision.logits.size():
				var difference := absf(found[i] - decision.logits[i])
				sound = sound and difference <= TOLERANCE
				most = maxf(most, difference)
		times.sort()
		print("%s: within %.8f; a decision takes %.3f ms" % [file, most, times[times.size() >> 1]])
	quit(0 if sound else 1)
