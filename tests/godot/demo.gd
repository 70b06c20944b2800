extends SceneTree
## Plays the demo to the end of its first picture, and checks that the seekers have found their spots.


func _initialize() -> void:
	var demo: Node = load("res://seekers.tscn").instantiate()
	demo.get_node("Crowd").budget_usec = 0
	root.add_child(demo)
	for step in demo.STEPS_A_PICTURE - 2:
		await physics_frame
	print("%d%% of the seekers arrived." % (100 * demo.arrived()))
	print("The demo's checks ", "passed." if demo.arrived() > 0.9 else "FAILED.")
	quit()
