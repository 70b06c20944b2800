extends Node2D
## Seekers can't see their spots in a picture. Each is told only how near it is, and whether its last
## move made it warmer. A recurrent policy works out the rest.

const AGENTS := 2000
## How far a full move goes in a step. The field is 2 wide.
const SPEED := 0.03
const PIXELS_A_UNIT := 500.0
const STEPS_A_PICTURE := 180

var _places := PackedVector2Array()
var _spots := PackedVector2Array()
var _senses := PackedVector4Array()
var _steps := 0
var _saved := {}

@onready var _crowd: NervureCrowd = $Crowd


func _ready() -> void:
	_crowd.add_agents(AGENTS)
	_senses.resize(AGENTS)
	_spots.resize(AGENTS)
	for row in AGENTS:
		_places.append(Vector2(randf_range(-1.0, 1.0), randf_range(-0.4, 0.4)))


func _physics_process(_delta: float) -> void:
	if _steps % STEPS_A_PICTURE == 0:
		_choose_spots(_steps % (2 * STEPS_A_PICTURE) == 0)
	_steps += 1

	_crowd.set_input("senses", _senses)
	_crowd.step()
	var moves: PackedFloat32Array = _crowd.get_output("move")
	# An agent that is waiting for its turn stands still.
	for row in _crowd.get_decided_rows():
		var move := Vector2(moves[2 * row], moves[2 * row + 1])
		var before := _places[row].distance_to(_spots[row])
		_places[row] += SPEED * move
		var now := _places[row].distance_to(_spots[row])
		_senses[row] = Vector4((before - now) / SPEED, 0.1 / (0.1 + now), move.x, move.y)

	$Status.text = (
		"%d of %d agents decided in %d µs of %d.\nUp and Down change the budget. S saves, and L loads."
		% [_crowd.get_served_count(), AGENTS, _crowd.get_step_usec(), _crowd.budget_usec]
	)
	queue_redraw()


func _draw() -> void:
	for place in _places:
		var color := Color.from_hsv(0.45 + 0.2 * place.x, 0.6, 1.0)
		draw_rect(Rect2(PIXELS_A_UNIT * place - Vector2.ONE, Vector2(3, 3)), color)


func _unhandled_key_input(event: InputEvent) -> void:
	match event.keycode if event.is_pressed() else KEY_NONE:
		KEY_UP:
			_crowd.budget_usec = mini(2 * _crowd.budget_usec, 16000)
		KEY_DOWN:
			_crowd.budget_usec = maxi(_crowd.budget_usec >> 1, 31)
		KEY_S:
			var game := [_places, _spots, _senses, _steps]
			_saved = {"crowd": _crowd.snapshot(), "game": var_to_bytes(game)}
		KEY_L when _saved and _crowd.restore(_saved.crowd):
			var game: Array = bytes_to_var(_saved.game)
			_places = game[0]
			_spots = game[1]
			_senses = game[2]
			_steps = game[3]


## The share of the seekers that are near their spots.
func arrived() -> float:
	var is_near := func(row: int): return _places[row].distance_to(_spots[row]) < 0.05
	return range(AGENTS).filter(is_near).size() / float(AGENTS)


## Spreads the spots along three rings, or along a figure of eight.
func _choose_spots(are_rings: bool) -> void:
	for row in AGENTS:
		var angle := TAU * row / AGENTS
		var on_ring := Vector2(0.55 * (row % 3 - 1), 0.0) + 0.33 * Vector2.from_angle(angle)
		_spots[row] = on_ring if are_rings else Vector2(0.9 * sin(angle), 0.35 * sin(2.0 * angle))
