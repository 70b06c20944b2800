//! Models as assets.

use bevy_asset::io::Reader;
use bevy_asset::{Asset, AssetLoader, AssetPath, LoadContext};
use bevy_ecs::error::BevyError;
use bevy_reflect::TypePath;
use nervure::{Model, Options};
use serde::{Deserialize, Serialize};

/// A model that the asset server has loaded, or that you have added.
#[derive(Asset, TypePath, Clone, Debug)]
pub struct ModelAsset(pub Model);

/// How to load one asset, from its `.meta` file or from code. Each field sets the method of
/// [`Options`] with the same name. `None` keeps [the plugin's](crate::NervurePlugin::with_options)
/// value.
///
/// ```no_run
/// # use {bevy_asset::prelude::*, bevy_nervure::{ModelAsset, ModelSettings}};
/// # fn load(assets: &AssetServer) -> Handle<ModelAsset> {
/// assets
///     .load_builder()
///     .with_settings(|settings: &mut ModelSettings| settings.half_weights = Some(true))
///     .load("walker.onnx")
/// # }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelSettings {
    /// Whether to round weights to `f16`.
    pub half_weights: Option<bool>,
    /// Whether to compute large dense layers in 8-bit integers.
    pub int8_weights: Option<bool>,
    /// The signature to enter a TFLite model by.
    pub entry_point: Option<String>,
    /// Whether a model that was exported for a batch of 1 takes any number of rows in a session.
    pub any_batch: Option<bool>,
    /// Whether to run the passes that only make a model faster.
    pub optimize: Option<bool>,
    /// The most bytes of weights, working memory or outputs.
    pub memory_limit: Option<usize>,
    /// The most iterations of all loops in one run.
    pub loop_limit: Option<u64>,
    /// How many signatures' plans are kept.
    pub max_signatures: Option<usize>,
}

impl ModelSettings {
    fn apply(&self, mut options: Options) -> Options {
        macro_rules! apply {
            ($($setting:ident),+) => {
                let Self { $($setting),+ } = self.clone();
                $(if let Some(value) = $setting {
                    options = options.$setting(value);
                })+
            };
        }
        apply!(
            half_weights,
            int8_weights,
            entry_point,
            any_batch,
            optimize,
            memory_limit,
            loop_limit,
            max_signatures
        );
        options
    }
}

/// Users' `.meta` files name this type, so its path mustn't change.
#[derive(TypePath)]
#[type_path = "bevy_nervure::asset"]
pub(crate) struct ModelLoader(pub Options);

impl AssetLoader for ModelLoader {
    type Asset = ModelAsset;
    type Settings = ModelSettings;
    type Error = BevyError;

    async fn load(
        &self,
        reader: &mut dyn Reader,
        settings: &ModelSettings,
        context: &mut LoadContext<'_>,
    ) -> Result<ModelAsset, BevyError> {
        let (mut bytes, mut files) = (Vec::new(), Vec::new());
        reader.read_to_end(&mut bytes).await?;
        // Reading external data through the context makes a change to it reload the model.
        for name in Model::external_files(&bytes) {
            let path = context.path().resolve_embed(&AssetPath::from_path(name.as_ref()));
            files.push((name, context.read_asset_bytes(path).await?));
        }
        Ok(ModelAsset(settings.apply(self.0.clone()).load_bytes_with(bytes, files)?))
    }

    fn extensions(&self) -> &[&str] {
        &["onnx", "tflite"]
    }
}
