@tool
extends EditorPlugin
## With the argument `-- check-editor`, checks what only the editor does, and quits.

const PATH := "res://models/reloaded.onnx"


func _enter_tree() -> void:
	if "check-editor" in OS.get_cmdline_user_args():
		_run.call_deferred()


func _run() -> void:
	var has_passed: bool = await _reloads() and await _has_help()
	print("The editor's checks ", "passed." if has_passed else "FAILED.")
	get_tree().quit(0 if has_passed else 1)


func _eventually(what: String, condition: Callable) -> bool:
	for attempt in 600:
		if condition.call():
			return true
		await get_tree().create_timer(0.2).timeout
	printerr("It never came true that ", what)
	return false


func _reloads() -> bool:
	var files := EditorInterface.get_resource_filesystem()
	var is_listed := func(): return not files.is_scanning() and files.get_file_type(PATH) == "NervureModel"
	if not await _eventually("the editor lists the model", is_listed):
		return false
	var model: NervureModel = load(PATH)
	var session := model.create_session()
	model.half_weights = true
	if not session.run([0, 0, 0, 0]).has("action"):
		return false
	# Files' times have a resolution of a second.
	await get_tree().create_timer(1.5).timeout
	DirAccess.copy_absolute("res://models/seeker.onnx", PATH)
	files.scan_sources()
	if not await _eventually("the model reloads", func(): return "senses" in model.summary):
		return false
	return model.half_weights and session.feed_back("next_memory", "memory") and session.run([0, 0, 0, 0]).has("move")


func _has_help() -> bool:
	var scripts := EditorInterface.get_script_editor()
	var phrases := {
		"NervureModel": "Starts a session",
		"NervureSession": "spreads over frames",
		"NervureCrowd": "Adds an agent in the first free row",
	}
	for type: String in phrases:
		scripts.goto_help("class_name:" + type)
		var shows := func(label: RichTextLabel): return phrases[type] in label.get_parsed_text()
		var is_shown := func(): return scripts.find_children("", "RichTextLabel", true, false).any(shows)
		if not await _eventually(type + " has help", is_shown):
			return false
	return true
