//! The pictures that the crowd forms.

/// The field reaches this far above and below its middle, and 1 to each side.
pub const HEIGHT: f32 = 0.4;

const NAME: [&str; 7] = [
    "#...# ##### ####. #...# #...# ####. #####",
    "##..# #.... #...# #...# #...# #...# #....",
    "##..# #.... #...# #...# #...# #...# #....",
    "#.#.# ####. ####. #...# #...# ####. ####.",
    "#..## #.... #.#.. .#.#. #...# #.#.. #....",
    "#..## #.... #..#. .#.#. #...# #..#. #....",
    "#...# ##### #...# ..#.. .###. #...# #####",
];

/// An agent's spot in a picture.
pub fn spot(picture: u64, agent: u64) -> [f32; 2] {
    let (mut random, is_in) = (
        fastrand::Rng::with_seed(agent << 16 ^ picture),
        [name, leaf, rings][picture as usize % 3],
    );
    let points =
        std::iter::repeat_with(|| [1.0, HEIGHT].map(|reach| reach * (2.0 * random.f32() - 1.0)));
    points.into_iter().find(|&point| is_in(point)).expect("there is no end to them")
}

fn name([x, y]: [f32; 2]) -> bool {
    let (column, row) = ((x + 0.94) / 0.046, (0.21 - y) / 0.06);
    let cell = NAME.get(row as usize).and_then(|line| line.as_bytes().get(column as usize));
    column >= 0.0 && row >= 0.0 && cell == Some(&b'#')
}

/// A leaf and its veins.
fn leaf([x, y]: [f32; 2]) -> bool {
    let (edge, y) = (0.36 * (1.0 - x * x / 0.64), y.abs());
    let is_vein = y < 0.014 || (x - 1.2 * y).rem_euclid(0.26) < 0.04;
    (y < edge && (is_vein || y > edge - 0.03)) || (y < 0.014 && (-0.97..0.0).contains(&x))
}

fn rings([x, y]: [f32; 2]) -> bool {
    [-0.55, 0.0, 0.55]
        .iter()
        .any(|centre| (0.1..0.125).contains(&((x - centre) * (x - centre) + y * y)))
}
