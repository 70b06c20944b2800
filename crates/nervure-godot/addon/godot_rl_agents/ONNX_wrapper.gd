class_name ONNXModel
extends Resource
## Runs Godot RL Agents' policies on Nervure, with no C#.
##
## Copy this file over [code]addons/godot_rl_agents/onnx/wrapper/ONNX_wrapper.gd[/code].

## How many values the model's [code]output[/code] has for one agent.
var action_output_size: int
## Whether those are only the means of continuous actions, with no spreads after them.
var action_means_only: bool
## Whether [method set_action_means_only] has been called.
var action_means_only_set: bool

var _session: NervureSession
var _input_names: Array
var _batch_size: int


func _init(model_path: String = "", batch_size: int = 1) -> void:
	var model := load(model_path) as NervureModel if model_path else null
	if model == null:
		return
	_session = model.create_session()
	_input_names = model.get_inputs().map(func(port: Dictionary): return port.name)
	_batch_size = batch_size
	for port in model.get_outputs():
		if str(port.name) == "output" and port.shape:
			action_output_size = port.shape[-1]


## Returns an array for each of the model's outputs, by name, or nothing if it fails. [param obs] has an
## array for each input, by name. The toolkit's older releases pass just the array for [code]obs[/code].
func run_inference(obs: Variant, state_ins: int) -> Dictionary:
	if _session == null:
		push_error("Nervure: this ONNXModel has no model, since none was loaded")
		return {}
	var observed: Dictionary = obs if obs is Dictionary else {"obs": obs}
	var inputs := {}
	for input in _input_names:
		if observed.has(input):
			inputs[input] = observed[input]
		elif input == "state_ins":
			inputs[input] = range(_batch_size).map(func(_row: int): return state_ins)
	var outputs := _session.run(inputs)
	for output in outputs:
		outputs[output] = Array(outputs[output])
	return outputs


## Sets [member action_means_only] from an agent's action space.
func set_action_means_only(action_space: Dictionary) -> void:
	var actions := action_space.values()
	var width: int = actions.reduce(func(sum: int, action: Dictionary): return sum + action["size"], 0)
	var is_continuous := func(action: Dictionary): return action["action_type"] == "continuous"
	action_means_only = actions.all(is_continuous) and width == action_output_size
	action_means_only_set = true
