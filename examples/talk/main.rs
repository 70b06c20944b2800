//! Several characters answer a question at once, within a frame budget.
//!
//! `cargo run --release -p nervure-examples --example talk -- FOLDER [QUESTION]`, where the folder has a
//! `model.onnx` and its tokenizer's files. `docs/talking.md` says how to export those.

mod chat;

use std::io::{IsTerminal, Write, stdout};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use bevy_ecs::prelude::*;
use nervure::Options;
use nervure::ecs::{Budget, Decoder, Speaker, run_models};
use nervure::graph::{Builder, Sampling};

use crate::chat::Chat;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const SCENE: &str = "A stranger has come to a small village by the sea, on a stormy night. Answer the stranger in one or two sentences.";
const CHARACTERS: [&str; 4] = ["blacksmith", "innkeeper", "fisherman", "guard"];
const QUESTION: &str = "Where can I find a bed for the night?";
const LONGEST_ANSWER: usize = 60;

const FRAME: Duration = Duration::from_micros(16_667);
const BUDGET: Duration = Duration::from_millis(8);

/// The characters of an answer that show while it is being said.
const SHOWN: usize = 64;

#[derive(Component)]
struct Character {
    name: &'static str,
    /// The tokens before its answer.
    heard: usize,
}

fn load(folder: &Path, limit: usize) -> Result<Decoder> {
    let mut g = Builder::edit(Options::new().read(folder.join("model.onnx"))?);
    let token =
        g.sample(g.tensor("logits")?, Sampling { temperature: 0.7, top_k: Some(40), top_p: 0.9 })?;
    g.output("token", token)?;
    g.remove_output("logits")?;
    Ok(Decoder::new(&Options::new().compile(g.finish())?, limit)?)
}

fn talk(folder: &Path, question: &str) -> Result<()> {
    let chat = Chat::load(folder)?;
    let prompt = |name| {
        chat.prompt(&format!("{SCENE} You are the {name}. The stranger asks: \"{question}\""))
    };
    let prompts = CHARACTERS.into_iter().map(prompt).collect::<Result<Vec<_>>>()?;
    let limit = prompts.iter().map(Vec::len).max().unwrap_or(0) + LONGEST_ANSWER;
    let decoder = load(folder, limit)?.with_end_tokens(chat.end_tokens.iter().copied());

    // One speaker reads what all the prompts start with, and each character is a clone of it.
    let is_shared =
        |&at: &usize| prompts.iter().all(|prompt| prompt.get(at) == Some(&prompts[0][at]));
    let shared = (0..prompts[0].len()).take_while(is_shared).count();
    let mut scene = [Speaker::new(&decoder, 0)?];
    scene[0].listen(&prompts[0][..shared])?;
    while scene[0].is_busy() {
        Speaker::advance_all(&mut scene, &Budget::UNLIMITED);
    }
    let mut world = World::new();
    world.insert_resource(Budget::time(BUDGET));
    for (id, (name, prompt)) in (0..).zip(CHARACTERS.into_iter().zip(&prompts)) {
        let mut speaker = scene[0].clone();
        speaker.set_id(id);
        speaker.listen(&prompt[shared..])?;
        speaker.speak(LONGEST_ANSWER);
        world.spawn((speaker, Character { name, heard: prompt.len() }));
    }

    println!("stranger: {question}\n");
    let (mut characters, mut longest) = (world.query::<(&Speaker, &Character)>(), Duration::ZERO);
    while characters.iter(&world).any(|(speaker, _)| speaker.is_busy()) {
        let start = Instant::now();
        run_models(&mut world);
        longest = longest.max(start.elapsed());
        if stdout().is_terminal() {
            for (speaker, Character { name, heard }) in characters.iter(&world) {
                let said = chat.text(&speaker.tokens()[*heard..])?;
                let tail = String::from_iter(
                    said.chars().skip(said.chars().count().saturating_sub(SHOWN)),
                );
                println!("\x1b[K{name:>10}: {tail}");
            }
            print!("\x1b[{}A", CHARACTERS.len());
            stdout().flush()?;
        }
        std::thread::sleep(FRAME.saturating_sub(start.elapsed()));
    }
    if stdout().is_terminal() {
        print!("\x1b[J");
    }
    for (speaker, Character { name, heard }) in characters.iter(&world) {
        speaker.error().cloned().map_or(Ok(()), Err)?;
        println!("{name}: {}\n", chat.text(&speaker.tokens()[*heard..])?);
    }
    println!("The longest frame spent {longest:.1?} of a budget of {BUDGET:?}.");
    Ok(())
}

fn main() -> ExitCode {
    // The older console of Windows prints escape codes unless it is asked to obey them.
    anstyle_query::windows::enable_ansi_colors();
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let outcome = match &arguments[..] {
        [folder] => talk(folder.as_ref(), QUESTION),
        [folder, question] => talk(folder.as_ref(), question),
        _ => Err("the arguments are FOLDER [QUESTION]".into()),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
