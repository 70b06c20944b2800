//! Text to tokens and back, from the files that come with a model.

use std::io::ErrorKind;
use std::path::Path;

use minijinja::{Environment, context};
use serde_json::Value;
use tokenizers::{DecodeOptions, EncodeOptions, Tokenizer};

use crate::Result;

pub struct Chat {
    tokenizer: Tokenizer,
    /// The contents of `tokenizer_config.json`.
    config: Value,
    /// How the model was taught to see a conversation, unless it only continues text.
    template: Option<String>,
    pub end_tokens: Vec<i64>,
}

/// A file's text, if it exists.
fn read(folder: &Path, name: &str) -> Result<Option<String>> {
    match std::fs::read_to_string(folder.join(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => Ok(Some(read.map_err(|error| format!("can't read `{name}`: {error}"))?)),
    }
}

fn read_json(folder: &Path, name: &str) -> Result<Value> {
    let value = read(folder, name)?.map(|text| serde_json::from_str(&text)).transpose();
    Ok(value.map_err(|error| format!("`{name}` isn't JSON: {error}"))?.unwrap_or_default())
}

impl Chat {
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join("tokenizer.json");
        let tokenizer = tokenizers::from_file(&path)
            .map_err(|error| format!("can't read `{}`: {error}", path.display()))?;
        let config = read_json(folder, "tokenizer_config.json")?;
        let template = read(folder, "chat_template.jinja")?
            .or(config["chat_template"].as_str().map(str::to_owned));
        // optimum writes the first file, and onnxruntime-genai the second. Each has one id or a list.
        let lists = [
            read_json(folder, "generation_config.json")?,
            read_json(folder, "genai_config.json")?["model"].clone(),
        ];
        let ids = lists.iter().map(|list| &list["eos_token_id"]);
        let end_tokens = ids
            .flat_map(|ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice))
            .filter_map(Value::as_i64);
        Ok(Self { end_tokens: end_tokens.collect(), tokenizer, config, template })
    }

    /// The tokens of a user's message, up to where the answer starts.
    pub fn prompt(&self, message: &str) -> Result<Vec<i64>> {
        let special =
            |name: &str| self.config[name].as_str().or(self.config[name]["content"].as_str());
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        let values = context! {
            messages => [context! { role => "user", content => message }],
            add_generation_prompt => true,
            bos_token => special("bos_token").unwrap_or(""),
            eos_token => special("eos_token").unwrap_or(""),
        };
        let text = self
            .template
            .as_ref()
            .map(|template| environment.render_str(template, values))
            .transpose()?;
        let mut options = EncodeOptions::default();
        options.add_special_tokens = text.is_none();
        let encodings =
            self.tokenizer.encode(text.as_deref().unwrap_or(message), &options).wait()?;
        Ok(encodings[0].ids().iter().map(|&id| id.into()).collect())
    }

    /// The text of some tokens on one line, with nothing that a terminal would obey.
    pub fn text(&self, tokens: &[i64]) -> Result<String> {
        let ids = Vec::from_iter(tokens.iter().map(|&token| token as u32));
        Ok(self.tokenizer.decode(&ids, &DecodeOptions::default())?.replace(char::is_control, " "))
    }
}
