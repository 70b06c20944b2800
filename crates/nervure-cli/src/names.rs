//! Finding the names that a user may have meant.

/// How many names are suggested.
const SUGGESTED: usize = 3;

/// Only this much of a name is looked at.
const MAX_CHARACTERS: usize = 256;

/// A name as its pairs of neighbouring characters, sorted. Case and the kind of separator don't
/// count, so PyTorch's `layer1.0.conv1` is found within `/layer1/layer1.0/conv1/Conv_output_0`.
pub struct Spelling(Vec<[char; 2]>);

impl Spelling {
    pub fn new(name: &str) -> Self {
        let plain = |c: char| if c.is_alphanumeric() { c.to_ascii_lowercase() } else { ' ' };
        let characters = name.chars().take(MAX_CHARACTERS).map(plain);
        let mut characters = Vec::from_iter([' '].into_iter().chain(characters).chain([' ']));
        characters.dedup_by(|a, b| *a == ' ' && *b == ' ');
        let mut pairs = Vec::from_iter(characters.windows(2).map(|pair| [pair[0], pair[1]]));
        pairs.sort_unstable();
        Self(pairs)
    }

    /// From 0 to 1. It is mostly how much of this is within `name`, since exporters add to names.
    fn likeness(&self, name: &Self) -> f64 {
        let (mut shared, mut others) = (0.0, name.0.iter().peekable());
        for pair in &self.0 {
            while others.next_if(|&other| other < pair).is_some() {}
            shared += f64::from(others.next_if_eq(&pair).is_some());
        }
        0.8 * shared / self.0.len().max(1) as f64 + 0.2 * shared / name.0.len().max(1) as f64
    }
}

/// A name that may be suggested.
pub struct Candidate<'a> {
    pub name: &'a str,
    pub spelling: &'a Spelling,
    /// Whether anything else speaks for it, such as its shape.
    pub fits: bool,
}

/// The few names that are most like `key`, best first. Of equals, the earlier comes first.
pub fn nearest<'a>(key: &str, candidates: impl Iterator<Item = Candidate<'a>>) -> Vec<String> {
    let key = Spelling::new(key);
    let score = |Candidate { name, spelling, fits }| {
        (key.likeness(spelling) + if fits { 0.1 } else { 0.0 }, name)
    };
    let mut scored = Vec::from_iter(candidates.map(score).filter(|&(score, _)| score > 0.0));
    scored.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    scored.into_iter().take(SUGGESTED).map(|(_, name)| name.to_owned()).collect()
}

/// Says which names are nearest, for a message.
pub fn suggestion(nearest: &[String]) -> String {
    let quoted = nearest.iter().map(|name| format!("`{name}`"));
    match nearest {
        [] => "no name is like it".into(),
        [only] => format!("the nearest name is `{only}`"),
        _ => format!("the nearest names are {}", crate::text::join(quoted)),
    }
}
