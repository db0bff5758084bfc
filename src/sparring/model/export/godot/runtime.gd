## What every Sparring bot is made of. It needs Godot 4 and nothing else.
extends RefCounted

## Whether actions are drawn as in training. If not, the likeliest is taken.
var sample := true
var rng := RandomNumberGenerator.new()

var _numbers: Array  # the weights, as flat arrays
var _matrices: Array  # the same, in blocks of 4 by 4
var _heads: Array
var _memory: Dictionary = {}
var _waiting: Array[PackedFloat32Array] = []


## Before each episode.
func reset() -> void:
	_memory.clear()
	_waiting.clear()


## One decision: from what `get_obs` returns to what `set_action` takes.
func act(observation: Dictionary) -> Dictionary:
	var found := logits(observation)
	var action := {}
	var at := 0
	for head in _heads:
		var size: int = head[2]
		if head[1] == "discrete":
			action[head[0]] = _choose(found.slice(at, at + size))
			at += size
			continue
		var values := []
		for _i in size:
			var noise := rng.randfn(0.0, exp(found[at + 1])) if sample else 0.0
			values.append(clampf(found[at] + noise, -1.0, 1.0))
			at += 2
		action[head[0]] = values
	return action


## Also one decision. A continuous number has two: its mean, and the log of its deviation.
func logits(_observation: Dictionary) -> PackedFloat32Array:
	return PackedFloat32Array()


## The logits of so many decisions ago, or else the episode's first.
func _delayed(newest: PackedFloat32Array, delay: int) -> PackedFloat32Array:
	while _waiting.size() <= delay:
		_waiting.append(newest)
	return _waiting.pop_front()


func _choose(odds: PackedFloat32Array) -> int:
	var best := 0
	var most := -INF
	for i in odds.size():
		# The largest with Gumbel's noise added is a draw from the softmax.
		var score: float = odds[i] - (log(-log(rng.randf_range(1e-7, 1.0 - 1e-7))) if sample else 0.0)
		if score > most:
			most = score
			best = i
	return best


## A Projection times a Vector4 is 16 products in one instruction of GDScript.
func _load(weights: Resource) -> void:
	_numbers = weights.get_meta("numbers")
	if not weights.has_meta("blocks"):  # all bots of one kind share them
		var matrices := []
		for matrix in weights.get_meta("matrices"):
			var flat := _vectors(_numbers[matrix[0]])
			var biases := _vectors(_numbers[matrix[1]])
			var blocks: Array[Projection] = []
			for i in range(0, flat.size(), 4):
				blocks.append(Projection(flat[i], flat[i + 1], flat[i + 2], flat[i + 3]))
			matrices.append([blocks, biases, matrix[2]])
		weights.set_meta("blocks", matrices)
	_matrices = weights.get_meta("blocks")


func _vectors(x: PackedFloat32Array) -> Array[Vector4]:
	if x.size() % 4:
		x = x + PackedFloat32Array([0.0, 0.0, 0.0]).slice(0, 4 - x.size() % 4)
	var found: Array[Vector4] = []
	for i in range(0, x.size(), 4):
		found.append(Vector4(x[i], x[i + 1], x[i + 2], x[i + 3]))
	return found


func _vector(given, size: int) -> PackedFloat32Array:
	var x := PackedFloat32Array(given)
	assert(x.size() == size, "an observation has %d numbers, not %d" % [x.size(), size])
	return x


func _pixels(given, size: int) -> PackedFloat32Array:
	if given is String:
		var hex: String = given
		given = range(0, hex.length(), 2).map(func(at): return hex.substr(at, 2).hex_to_int())
	return _vector(Array(given), size)


func _embed(index: int, table: int, size: int) -> PackedFloat32Array:
	return _numbers[table].slice(index * size, (index + 1) * size)


func _normalise(x: PackedFloat32Array, means: int, scales: int, limit: float) -> PackedFloat32Array:
	var mean: PackedFloat32Array = _numbers[means]
	var scale: PackedFloat32Array = _numbers[scales]
	var y := x.duplicate()
	var size := mean.size()
	for i in x.size():
		y[i] = clampf((x[i] - mean[i % size]) * scale[i % size], -limit, limit)
	return y


func _linear(x: PackedFloat32Array, matrix: int) -> PackedFloat32Array:
	var blocks: Array[Projection] = _matrices[matrix][0]
	var biases: Array[Vector4] = _matrices[matrix][1]
	var inputs := _vectors(x)
	var y := PackedFloat32Array()
	y.resize(4 * biases.size())
	var at := 0
	var out := 0
	for bias in biases:
		var sum: Vector4 = bias
		for four in inputs:
			sum += blocks[at] * four
			at += 1
		y[out] = sum.x
		y[out + 1] = sum.y
		y[out + 2] = sum.z
		y[out + 3] = sum.w
		out += 4
	y.resize(_matrices[matrix][2])
	return y


## Of 3 by 3 pixels, with an edge of zeros. Images go by row, column and channel.
func _convolve(
	x: PackedFloat32Array, matrix: int, height: int, width: int, channels: int, stride: int
) -> PackedFloat32Array:
	var edge := PackedFloat32Array()
	edge.resize(channels)
	edge.fill(0.0)
	var y := PackedFloat32Array()
	for row in range(0, height, stride):
		for column in range(0, width, stride):
			var patch := PackedFloat32Array()
			for r in range(row - 1, row + 2):
				for c in range(column - 1, column + 2):
					var inside := r >= 0 and r < height and c >= 0 and c < width
					var at := (r * width + c) * channels
					patch.append_array(x.slice(at, at + channels) if inside else edge)
			y.append_array(_linear(patch, matrix))
	return y


func _relu(x: PackedFloat32Array) -> PackedFloat32Array:
	var y := x.duplicate()
	for i in x.size():
		if x[i] < 0.0:
			y[i] = 0.0
	return y


func _each(x: PackedFloat32Array, function: Callable) -> PackedFloat32Array:
	return PackedFloat32Array(Array(x).map(function))


func _sigmoid(x: float) -> float:
	return 1.0 / (1.0 + exp(-x))


func _silu(x: float) -> float:
	return x / (1.0 + exp(-x))


func _tanh(x: float) -> float:
	return tanh(x)


## With erf as in Abramowitz and Stegun's 7.1.26, which is within 2e-7.
func _gelu(x: float) -> float:
	var t := 1.0 / (1.0 + 0.3275911 * absf(x) / sqrt(2.0))
	var series := 1.421413741 + t * (-1.453152027 + t * 1.061405429)
	var tail := t * (0.254829592 + t * (-0.284496736 + t * series)) * exp(-x * x / 2.0)
	return x * (1.0 - tail / 2.0 if x > 0.0 else tail / 2.0)


func _add(a: PackedFloat32Array, b: PackedFloat32Array) -> PackedFloat32Array:
	var y := a.duplicate()
	for i in a.size():
		y[i] += b[i]
	return y


func _mul(a: PackedFloat32Array, b: PackedFloat32Array) -> PackedFloat32Array:
	var y := a.duplicate()
	for i in a.size():
		y[i] *= b[i]
	return y


func _layer_norm(x: PackedFloat32Array, gains: int, shifts: int, eps: float) -> PackedFloat32Array:
	var gain: PackedFloat32Array = _numbers[gains]
	var shift: PackedFloat32Array = _numbers[shifts]
	var mean := 0.0
	var square := 0.0
	for each in x:
		mean += each
		square += each * each
	mean /= x.size()
	var scale := 1.0 / sqrt(maxf(square / x.size() - mean * mean, 0.0) + eps)
	var y := x.duplicate()
	for i in x.size():
		y[i] = (x[i] - mean) * scale * gain[i] + shift[i]
	return y


## Between Mamba2's two projections. Its five arrays of weights begin at `own`.
func _mamba2(x: PackedFloat32Array, own: int, inner: int, size: int, eps: float) -> PackedFloat32Array:
	var channels := inner + 2 * size
	if not _memory.has(own):
		var zeros := PackedFloat32Array()
		zeros.resize(maxi(4 * channels, inner * size))
		zeros.fill(0.0)
		_memory[own] = [_vectors(_numbers[own]), _vectors(zeros), _vectors(zeros)]
	var taps: Array[Vector4] = _memory[own][0]
	var window: Array[Vector4] = _memory[own][1]
	var state: Array[Vector4] = _memory[own][2]
	var mixed: PackedFloat32Array = _numbers[own + 1].duplicate()
	for i in channels:
		var old := window[i]
		var now := Vector4(old.y, old.z, old.w, x[inner + i])
		window[i] = now
		var sum := mixed[i] + now.dot(taps[i])
		mixed[i] = sum / (1.0 + exp(-sum))

	var writes := _vectors(mixed.slice(inner, inner + size))
	var reads := _vectors(mixed.slice(inner + size))
	var step_biases: PackedFloat32Array = _numbers[own + 2]
	var y := mixed.slice(0, inner)
	var head_size := int(float(inner) / step_biases.size())
	var square := 0.0
	var at := 0
	for head in step_biases.size():
		var raw := x[inner + channels + head] + step_biases[head]
		var step := raw if raw > 20.0 else log(1.0 + exp(raw))
		var decay: float = exp(step * _numbers[own + 3][head])
		var skip: float = _numbers[own + 4][head]
		for i in range(head * head_size, (head + 1) * head_size):
			var sum := skip * mixed[i]
			for n in writes.size():
				var kept := state[at] * decay + writes[n] * (step * mixed[i])
				state[at] = kept
				sum += kept.dot(reads[n])
				at += 1
			sum *= x[i] / (1.0 + exp(-x[i]))
			square += sum * sum
			y[i] = sum
	var scale := 1.0 / sqrt(square / inner + eps)
	for i in inner:
		y[i] *= scale
	return y
