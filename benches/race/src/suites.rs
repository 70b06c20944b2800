//! What is raced. A new suite is one more entry in [`SUITES`].

use crate::engines::Name;

/// Workloads that are run the same way, and summed up in one figure.
#[derive(Clone, Copy)]
pub struct Suite {
    pub name: &'static str,
    pub description: &'static str,
    pub source: Source,
    /// With none, it is every case in the source's folder.
    pub cases: &'static [&'static str],
    /// Cut or repeat each case's rows to this many, or else take the case as it is.
    pub rows: Option<usize>,
    pub threads: usize,
    pub measure: Measure,
    pub peers: &'static [Name],
}

/// Where a suite's cases come from.
#[derive(Clone, Copy)]
pub enum Source {
    /// A folder of the corpus.
    Corpus(&'static str),
    /// The folder that `tests/peers/large_cases.py` wrote.
    Large,
    /// The folder that `tests/peers/operator_cases.py` wrote.
    Operators,
    /// The corpus or the large cases, as each case's name says: `GROUP/NAME`, or `large/NAME`.
    Named,
    /// They are generated.
    Tables,
}

/// What the clock covers.
#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    /// One run of a loaded, warm model.
    WarmRun,
    /// Everything from opening the file to the first outputs.
    FirstResult,
    /// A decision for each of this many agents: Nervure serves a crowd, and a peer runs in a loop.
    Agents(u32),
    /// One run of a model that is warm at its largest size, at each of up to 24 smaller ones in turn.
    Sizes,
    /// One warm run of a block of this many samples, with the case's state fed back.
    Block(usize),
}

const POLICIES: Suite = Suite {
    name: "",
    description: "",
    source: Source::Corpus("policies"),
    cases: &[],
    rows: None,
    threads: 1,
    measure: Measure::WarmRun,
    peers: &[Name::OnnxRuntime, Name::OpenVino, Name::Rten, Name::Tract],
};

const CROWD: Suite = Suite {
    name: "crowd",
    description: "One warm run of 4,096 rows, on one thread.",
    cases: &[
        "godot-ball-chase",
        "mlagents-3dball",
        "mlagents-hallway",
        "mlagents-sorter",
        "mlagents-walker",
        "lite3-himloco",
    ],
    rows: Some(4096),
    ..POLICIES
};

const LARGE: Suite = Suite {
    name: "large",
    description: "One warm run, on one thread.",
    source: Source::Large,
    cases: &["resnet-50", "minilm", "minilm-quantised", "piper"],
    ..POLICIES
};

pub const SUITES: &[Suite] = &[
    Suite {
        name: "one-agent",
        description: "One warm run of one row, on one thread.",
        cases: &[
            "godot-ball-chase",
            "mlagents-3dball",
            "mlagents-hallway",
            "mlagents-sorter",
            "mlagents-walker",
            "lite3-himloco",
            "mujoco-go1",
        ],
        rows: Some(1),
        ..POLICIES
    },
    CROWD,
    Suite {
        name: "crowd-threads",
        description: "One warm run of 4,096 rows, on two threads.",
        threads: 2,
        ..CROWD
    },
    Suite {
        name: "lifted",
        description: "A decision for 4,096 agents from a file with a batch of 1, on one thread. \
                      Nervure's time is a whole frame of a crowd, and a peer's is a loop.",
        cases: &["mujoco-go1"],
        measure: Measure::Agents(4096),
        ..POLICIES
    },
    Suite {
        name: "stream",
        description: "One warm run of one frame of sound, on one thread.",
        source: Source::Corpus("models"),
        cases: &["silero-vad", "dtln-1", "gtcrn", "openlipsync"],
        ..POLICIES
    },
    Suite {
        name: "amps",
        description: "One warm run of a block of 64 samples, with the state fed back, on one thread.",
        source: Source::Corpus("sized"),
        cases: &["amp-lstm-16", "amp-lstm-40", "amp-gru-24", "amp-wavenet"],
        measure: Measure::Block(64),
        peers: &[Name::OnnxRuntime],
        ..POLICIES
    },
    Suite {
        name: "vision",
        description: "One warm run, on one thread.",
        source: Source::Corpus("models"),
        cases: &[
            "mlagents-gridworld",
            "yunet-dynamic",
            "ultraface-slim-320",
            "selfie-segmentation-barracuda",
            "tinyhack-cinecla-qdq",
        ],
        ..POLICIES
    },
    Suite {
        name: "tflite",
        description: "One warm run of a TFLite model, on one thread.",
        source: Source::Corpus("tflite"),
        cases: &[
            "mediapipe-face-detection",
            "mediapipe-hand-landmark",
            "dtln-1-float",
            "mlperf-kws-int8",
            "mlperf-vww-int8",
        ],
        peers: &[Name::LiteRt, Name::OpenVino],
        ..POLICIES
    },
    LARGE,
    Suite {
        name: "large-threads",
        description: "One warm run, on two threads.",
        threads: 2,
        ..LARGE
    },
    Suite {
        name: "text-and-speech",
        description: "One warm run of a prompt of 128 tokens, or of 20 phonemes, on one thread.",
        cases: &["distilgpt2", "kokoro"],
        peers: &[Name::OnnxRuntime],
        ..LARGE
    },
    Suite {
        name: "cliffs",
        description: "One warm run of a small graph that is easy to make slow, on one thread.",
        source: Source::Corpus("cliffs"),
        peers: &[Name::OnnxRuntime, Name::OpenVino, Name::LiteRt, Name::Rten, Name::Tract],
        ..POLICIES
    },
    Suite {
        name: "operators",
        description: "One warm run of a single operator, on one thread.",
        source: Source::Operators,
        peers: &[Name::OnnxRuntime],
        ..POLICIES
    },
    Suite {
        name: "sizes",
        description: "The mean of runs that each have another size, after one at the largest, on one thread.",
        source: Source::Named,
        cases: &crate::sizes::NAMES,
        measure: Measure::Sizes,
        peers: &[Name::OnnxRuntime],
        ..POLICIES
    },
    Suite {
        name: "first-result",
        description: "From opening the file to the first outputs, on one thread, \
                      with each engine's library already loaded.",
        cases: &[
            "cervo-simple",
            "godot-ball-chase",
            "godot-robot-fps",
            "godot-score-the-goal",
            "lite3-himloco",
            "lite3-ppo",
            "mlagents-3dball",
            "mlagents-basic",
            "mlagents-hallway",
            "mlagents-hybrid-lstm",
            "mlagents-match3",
            "mlagents-soccer-twos",
            "mlagents-sorter",
            "mlagents-walker",
            "mujoco-go1",
            "mujoco-leap-hand",
            "ncf-recommender",
            "ros2-policy-external-data",
            "unitree-g1-velocity",
            "wildbg-contact",
        ],
        measure: Measure::FirstResult,
        peers: &[Name::OnnxRuntime],
        ..POLICIES
    },
    Suite {
        name: "remap",
        description: "One warm lookup of 2²⁰ `i64` ids, one in five of them absent, on one thread.",
        source: Source::Tables,
        cases: &crate::tables::NAMES,
        peers: &[Name::OnnxRuntime, Name::Hashbrown],
        ..POLICIES
    },
];
