//! Nervure's side of `check_decoding.py`.
//!
//! - `decode write FOLDER` writes the tiny decoders.
//! - `decode say MODEL GIVEN.npz COUNT` prints the greedy tokens that follow the array `prompt`. Any other
//!   array is an input. It fails if a token compiles anything.

use std::path::Path;

use nervure::ecs::{Budget, Decoder, Speaker};
use nervure::graph::{Builder, Sampling, Saver};
use nervure::{Options, Result, npz};
use nervure_tests::decoders::Form;

fn say(model: &str, given: &str, count: usize) -> Result<()> {
    let mut g = Builder::edit(Options::new().read(model)?);
    let token = g.sample(g.tensor("logits")?, Sampling::GREEDY)?;
    g.output("token", token).and_then(|()| g.remove_output("logits"))?;
    let (model, mut given) = (Options::new().compile(g.finish())?, npz::read(given)?);
    let (_, prompt) = given
        .remove(given.iter().position(|(name, _)| name == "prompt").expect("a prompt is given"));
    let prompt = prompt.as_slice::<i64>()?;

    let mut speaker = Speaker::new(&Decoder::new(&model, prompt.len() + count)?, 0)?;
    given.iter().try_for_each(|(name, value)| speaker.set_input(&**name, value))?;
    speaker.listen(prompt)?;
    speaker.speak(count);
    let plans = model.plans_compiled();
    while speaker.is_busy() {
        Speaker::advance_all(std::slice::from_mut(&mut speaker), &Budget::UNLIMITED);
    }
    assert_eq!(model.plans_compiled(), plans, "a token compiled a plan");
    println!("{:?}", &speaker.tokens()[prompt.len()..]);
    speaker.error().cloned().map_or(Ok(()), Err)
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["write", folder] => Form::ALL.into_iter().try_for_each(|form| {
            Saver::new().save(
                &form.graph(),
                Path::new(folder).join(format!("{form:?}.onnx").to_lowercase()),
            )
        }),
        ["say", model, given, count] => {
            say(model, given, count.parse().expect("COUNT is a number"))
        }
        _ => panic!("the arguments are `write FOLDER`, or `say MODEL GIVEN.npz COUNT`"),
    }
}
