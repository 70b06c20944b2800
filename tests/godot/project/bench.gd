extends SceneTree
## Prints the median microseconds of a frame of 4,096 agents, as `examples/rust_crowd.rs` does.

const AGENTS := 4096
const FRAMES := 1001


func _initialize() -> void:
	var crowd := NervureCrowd.new()
	crowd.model = load("res://models/godot-ball-chase.onnx")
	crowd.outputs = ["output"]
	crowd.add_agents(AGENTS)
	var observations := PackedFloat32Array(range(21 * AGENTS).map(func(i: int): return sin(i)))
	var times := []
	var has_worked := true
	for frame in FRAMES:
		var started := Time.get_ticks_usec()
		crowd.set_input("obs", observations)
		crowd.step()
		var actions: PackedFloat32Array = crowd.get_output("output")
		times.append(Time.get_ticks_usec() - started)
		has_worked = has_worked and crowd.get_served_count() == AGENTS and actions.size() == 2 * AGENTS
	times.sort()
	print(times[FRAMES >> 1])
	crowd.free()
	quit(0 if has_worked else 1)
