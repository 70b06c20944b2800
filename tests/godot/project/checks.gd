extends Node
## Runs each `check_` method, and quits. A check returns true, so one that a script error stops fails.

const CARTPOLE := "res://models/cartpole.onnx"
const SEEKER := "res://models/seeker.onnx"

var _expected: Dictionary = load("res://expected.json").data
var _failures := 0


func _ready() -> void:
	for method in get_method_list():
		if method.name.begins_with("check_"):
			print(method.name)
			expect(call(method.name) == true, "it ran to its end")
	print("The game's checks ", "FAILED." if _failures else "passed.")
	get_tree().quit(1 if _failures else 0)


func expect(condition: bool, what: String) -> void:
	if not condition:
		_failures += 1
		printerr("  FAILED: ", what)


func expect_error(object: Object, has_worked: bool, words: String) -> void:
	expect(not has_worked and words in object.get_error(), "`%s` is in `%s`" % [words, object.get_error()])


func floats(hex: String) -> PackedFloat32Array:
	return hex.hex_decode().to_float32_array()


func hex(values: Variant) -> String:
	return (values if values is PackedByteArray else values.to_byte_array()).hex_encode()


func seekers(count: int) -> NervureCrowd:
	var crowd := NervureCrowd.new()
	crowd.model = load(SEEKER)
	crowd.states["next_memory"] = "memory"
	add_child(crowd)
	crowd.add_agents(count)
	for row in count:
		crowd.set_agent_input(row, "senses", Vector4(sin(row), 0.5, 0, 0))
	return crowd


## The decisions of some steps.
func play(crowd: NervureCrowd, steps: int) -> Array:
	var history := []
	for step in steps:
		expect(crowd.step(), crowd.get_error())
		history.append([crowd.get_decided_rows(), hex(crowd.get_output("move"))])
	return history


func check_sessions_give_the_commands_bits() -> bool:
	for case: Dictionary in _expected.cases:
		var session: NervureSession = load(case.path).create_session()
		for output in case.states:
			session.feed_back(output, case.states[output])
		for step: Dictionary in case.steps:
			var inputs := {}
			for input in step.inputs:
				inputs[input] = floats(step.inputs[input])
			var outputs := session.run(inputs)
			for output in step.outputs:
				expect(hex(outputs[output]) == step.outputs[output], "%s of %s" % [output, case.path])
	return _expected.cases.size() >= 8


func check_crowds_give_the_commands_bits() -> bool:
	for case: Dictionary in _expected.cases:
		var crowd := NervureCrowd.new()
		crowd.model = load(case.path)
		crowd.states = case.states
		crowd.add_agents(case.rows)
		for step: Dictionary in case.steps:
			for input in step.inputs:
				crowd.set_input(input, floats(step.inputs[input]))
			expect(crowd.step(), crowd.get_error())
			for output in step.outputs.keys().filter(func(key): return key not in case.states):
				# Each agent gets a copy of an output that has no batch axis.
				var forms := [step.outputs[output], step.outputs[output].repeat(case.rows)]
				expect(hex(crowd.get_output(output)) in forms, "%s of %s" % [output, case.path])
		crowd.free()
	return true


func check_the_stand_in_answers_as_the_original() -> bool:
	for answer: Dictionary in _expected.answers:
		var model := ONNXModel.new(answer.path, 1)
		expect(model.action_output_size == answer.width, "the width of " + answer.path)
		for obs in [{"obs": answer.obs, "unused": [1.0]}, answer.obs]:
			var outputs := model.run_inference(obs, 1)
			expect(outputs.keys() == ["output", "state_outs"], "the names of the outputs")
			for output in outputs:
				var right: Array = answer.outputs[output]
				expect(outputs[output] is Array and outputs[output].size() == right.size(), output)
				for i in right.size():
					expect(absf(outputs[output][i] - right[i]) < 1e-5, "%s of %s" % [output, answer.path])

	var model := ONNXModel.new("res://models/godot-score-the-goal.onnx", 1)
	expect(model.action_output_size == 2 and not model.action_means_only_set, "it starts unset")
	for row in [["continuous", 2, true], ["continuous", 1, false], ["discrete", 2, false]]:
		model.set_action_means_only({"move": {"action_type": row[0], "size": row[1]}})
		expect(model.action_means_only == row[2] and model.action_means_only_set, str(row))
	expect(model.run_inference({"obs": [1.0]}, 1).is_empty(), "a wrong size gives nothing")
	return _expected.answers.size() >= 2


func check_inputs_take_many_forms() -> bool:
	var session: NervureSession = load(CARTPOLE).create_session()
	var right := session.run(PackedFloat32Array([0, 0, 0.25, 1]))
	expect(right.action == PackedInt64Array([1]), "it pushes right")
	var typed: Array[float] = [0, 0, 0.25, 1]
	var by_name: Dictionary[StringName, Array] = {&"observation": typed}
	for form in [
		typed,
		by_name,
		Color(0, 0, 0.25, 1),
		[Vector3(0, 0, 0.25), true],
		PackedFloat64Array(typed),
		PackedVector2Array([Vector2.ZERO, Vector2(0.25, 1)]),
		{0: {"shape": [1, 4], "data": typed}},
	]:
		expect(session.run(form) == right, str(form))
	session.run(range(12))
	return session.get_output_shape("probabilities") == PackedInt64Array([3, 2])


func check_a_sessions_state_and_seed() -> bool:
	var session: NervureSession = load(SEEKER).create_session()
	session.feed_back("next_memory", "memory")
	var first := session.run([1, 0.5, 0, 0])
	var state := session.get_state("memory")
	var second := session.run([1, 0.5, 0, 0])
	expect(first.next_memory != second.next_memory, "it remembers")
	session.set_state("memory", state)
	expect(session.run([1, 0.5, 0, 0]).next_memory == second.next_memory, "a state can be set")
	session.reset_state()
	expect(session.run([1, 0.5, 0, 0]).next_memory == first.next_memory, "a state can be reset")
	session = load(SEEKER).create_session()
	session.feed_back("next_memory", "memory")
	session.seed = 1
	return session.run([1, 0.5, 0, 0]).move != first.move


func check_a_run_spreads_over_frames() -> bool:
	var session: NervureSession = load(CARTPOLE).create_session()
	var inputs := PackedFloat32Array(range(400_000))
	var whole := session.run(inputs)
	expect(session.submit(inputs), "it is submitted")
	var frames := 1
	while not session.advance(50):
		frames += 1
	return frames > 2 and session.get_outputs() == whole


func check_models_load_in_other_ways() -> bool:
	var path := "res://models/external.onnx"
	ResourceLoader.load_threaded_request(path, "NervureModel")
	var model: NervureModel = ResourceLoader.load_threaded_get(path)
	var right := model.create_session().run([0, 0, 0.25, 1])
	var weights := {"weights/all.bin": FileAccess.get_file_as_bytes("res://models/weights/all.bin")}
	var copy := NervureModel.from_bytes_with(FileAccess.get_file_as_bytes(path), weights)
	var thread := Thread.new()
	var session := copy.create_session()
	thread.start(session.run.bind([0, 0, 0.25, 1]))
	expect(thread.wait_to_finish() == right, "from bytes, on a thread")

	copy = model.duplicate()
	session = copy.create_session()
	copy.threads = 2
	expect(session.run([0, 0, 0.25, 1]) == right, "threads change nothing")
	copy = load("res://models/godot-ball-chase.onnx").duplicate()
	session = copy.create_session()
	var inputs := {"obs": range(21), "state_ins": 1}
	right = session.run(inputs)
	copy.half_weights = true
	expect(session.run(inputs).output != right.output, "half weights round")
	copy.entry_point = "encode"
	expect_error(copy, false, "only TFLite")
	return model.get_inputs() == [{"name": "observation", "type": "f32", "shape": PackedInt64Array([-1, 4])}]


func check_errors_name_their_causes() -> bool:
	expect(NervureModel.from_bytes(PackedByteArray([1, 2, 3])) == null, "junk is refused")
	expect(NervureModel.from_bytes(FileAccess.get_file_as_bytes("res://models/external.onnx")) == null, "no weights")
	FileAccess.open("user://broken.onnx", FileAccess.WRITE).store_string("not a model")
	expect(load("user://broken.onnx") == null, "a broken file is refused")
	var session := NervureModel.new().create_session()
	expect_error(session, session.submit([1]), "the model is empty")

	session = load(CARTPOLE).create_session()
	var endless := []
	endless.append(endless)
	for row in [
		[[1, 2, 3], "got 3 elements, but has shape [-1, 4]"],
		[{"obs": [1, 2, 3, 4]}, "there is no input `obs`"],
		[{}, "is missing"],
		["text", "can't hold a string"],
		[null, "but got Nil"],
		[[self], "but got Object"],
		[endless, "nested"],
		[{0: {"shape": [-1, 4], "data": [1, 2, 3, 4]}}, "but the shape"],
		[{0: {"shape": [2, 2], "data": [1, 2, 3, 4]}}, "[2, 2]"],
		[{0: {"data": []}}, "has no \"shape\""],
	]:
		expect_error(session, not session.run(row[0]).is_empty(), row[1])
	endless.clear()
	expect_error(session, session.feed_back("action", "observation"), "holds i64")
	expect(session.run([1, 2, 3, 4]) and not session.get_error(), "it still works")
	session = load("res://models/microwakeword-vad.tflite").create_session()
	expect_error(session, session.submit([200]), "i8 can't hold 200")
	expect_error(session, session.submit([0.5]), "i8 can't hold 0.5")

	var crowd := NervureCrowd.new()
	crowd.add_agents(2)
	expect_error(crowd, crowd.step(), "no `model`")
	crowd.model = load(SEEKER)
	expect_error(crowd, crowd.set_input("senses", [1, 2, 3]), "needs 4 for each of 2 rows")
	expect_error(crowd, crowd.set_agent_input(2, "senses", [1, 2, 3, 4]), "no agent in row 2")
	crowd.set_input("senses", range(8))
	expect_error(crowd, crowd.step(), "nothing is wired to input `memory`")
	crowd.states["next_memory"] = "memory"
	expect_error(crowd, crowd.set_input("memory", range(64)), "is a state")
	expect_error(crowd, crowd.get_output("next_memory").size() > 0, "isn't among")
	expect_error(crowd, crowd.add_agents(1 << 40).size() > 0, "at most")
	expect_error(crowd, crowd.remove_agent(-1), "no agent")
	crowd.lengths["move"] = 4_000_000_000
	expect_error(crowd, crowd.step(), "limit of 4 GiB")
	crowd.lengths.clear()
	var works := crowd.step()
	crowd.free()
	return works


func check_rows_and_cadences() -> bool:
	var crowd := seekers(6)
	var alone := seekers(6)
	crowd.remove_agent(1)
	play(crowd, 3)
	play(alone, 3)
	expect(crowd.get_agent_output(4, "move") == alone.get_agent_output(4, "move"), "rows stay")
	expect([crowd.get_agent_count(), crowd.get_row_count(), crowd.has_agent(1)] == [5, 6, false], "a row is free")
	expect(crowd.add_agent() == 1 and crowd.add_agent(99) == 6, "a free row is taken first")
	for row in 7:
		crowd.set_agent_cadence(row, 0)
	play(crowd, 1)
	crowd.request_decision(3)
	expect(play(crowd, 1)[0][0] == PackedInt32Array([3]), "only a request is served")
	for row in 6:
		alone.set_agent_cadence(row, 3)
	play(alone, 1)
	expect(play(alone, 3).all(func(step): return step[0].size() == 2), "agents are staggered")
	crowd.clear_agents()
	return crowd.step() and crowd.get_output("move").is_empty()


func check_constants_and_chosen_outputs() -> bool:
	var crowd := seekers(2)
	crowd.states = {}
	crowd.constants = {"memory": range(32).map(func(_i): return 0.0)}
	crowd.outputs = ["move"]
	return play(crowd, 1) == play(seekers(2), 1) and crowd.get_output("next_memory").is_empty()


func check_budgets() -> bool:
	var crowd := seekers(5000)
	crowd.budget_usec = 100
	var served := {}
	crowd.step()
	expect(crowd.get_served_count() < 5000, "a budget of time holds some back")
	for step in 5000:
		crowd.step()
		for row in crowd.get_decided_rows():
			served[row] = true
		if served.size() == 5000:
			break
	return served.size() == 5000 and crowd.get_longest_wait() > 0


func check_snapshots() -> bool:
	var crowd := seekers(50)
	var unused := crowd.snapshot()
	crowd.budget_work = 30_000
	crowd.remove_agent(7)
	play(crowd, 9)
	expect(crowd.get_served_count() in range(1, 49), "a budget of work holds some back")
	var saved := crowd.snapshot()
	var future := play(crowd, 20)
	crowd.remove_agent(3)
	crowd.add_agents(5)
	expect(crowd.restore(saved) and play(crowd, 20) == future, "it rolls back")

	var late := seekers(0)
	late.budget_work = crowd.budget_work
	expect(late.restore(saved) and late.snapshot() == saved, "it loads in a new crowd")
	expect(play(late, 20) == future, "a new crowd goes on in the same way")

	var before := late.snapshot()
	var damaged := saved.duplicate()
	damaged[100] ^= 1
	expect_error(late, late.restore(damaged), "damaged")
	expect_error(late, late.restore(saved.slice(0, 500)), "damaged")
	expect_error(late, late.restore(PackedByteArray()), "aren't a snapshot")
	damaged[8] = 2
	expect_error(late, late.restore(damaged), "later release")
	expect(late.snapshot() == before, "a refusal changes nothing")
	late.model = late.model.duplicate()
	late.model.half_weights = true
	expect_error(late, late.restore(saved), "another model")
	return crowd.restore(unused) and play(crowd, 1)[0][0].size() > 0


func check_agents_keep_their_state_when_the_model_changes() -> bool:
	var crowd := seekers(3)
	var straight := play(seekers(3), 4)
	play(crowd, 2)
	crowd.model = load(SEEKER).duplicate()
	return play(crowd, 2) == straight.slice(2)


func check_monitors() -> bool:
	var crowd := seekers(3)
	remove_child(crowd)
	crowd.name = "Bots"
	add_child(crowd)
	crowd.step()
	expect(Performance.get_custom_monitor("Nervure Bots/Decisions") == 3, "it has a monitor")
	crowd.free()
	return not Performance.has_custom_monitor("Nervure Bots/Decisions")
