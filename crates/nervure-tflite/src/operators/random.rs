//! Random operators. They use the session's seed and streams, and not the file's seeds.

use nervure_tensor::bail;

use super::{Family, Results};
use crate::translator::{Call, Translator, emit};

pub const ALL: Family = &[
    ("MULTINOMIAL", choose),
    ("RANDOM_STANDARD_NORMAL", |t, call| draw(t, call, "RandomNormalLike")),
    ("RANDOM_UNIFORM", |t, call| draw(t, call, "RandomUniformLike")),
];

fn draw(t: &mut Translator<'_>, call: &Call<'_>, key: &str) -> Results {
    let blank = emit!(t, "Expand", [0.0, t.as_i64(call.input(0)?)?]);
    Ok(vec![emit!(t, key, [blank])])
}

fn choose(t: &mut Translator<'_>, call: &Call<'_>) -> Results {
    let [scores, count] = call.exactly()?;
    let [count] = t.known(count, "a count")?[..] else { bail!(InvalidModel, "it needs one count") };
    Ok(vec![emit!(t, "Multinomial", [scores], sample_size = count, dtype = call.output_dtype(0)?)])
}
