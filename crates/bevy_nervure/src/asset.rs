//! Models as assets.

use bevy_asset::io::Reader;
use bevy_asset::{Asset, AssetLoader, AssetPath, LoadContext};
use bevy_ecs::error::BevyError;
use bevy_reflect::TypePath;
use nervure::{Model, Options};

/// A model that the asset server has loaded, or that you have added.
#[derive(Asset, TypePath, Clone, Debug)]
pub struct ModelAsset(pub Model);

#[derive(TypePath)]
pub(crate) struct ModelLoader(pub Options);

impl AssetLoader for ModelLoader {
    type Asset = ModelAsset;
    type Settings = ();
    type Error = BevyError;

    async fn load(
        &self,
        reader: &mut dyn Reader,
        (): &(),
        context: &mut LoadContext<'_>,
    ) -> Result<ModelAsset, BevyError> {
        let (mut bytes, mut files) = (Vec::new(), Vec::new());
        reader.read_to_end(&mut bytes).await?;
        // Reading them through the context has a change to any of them reload the model.
        for name in Model::external_files(&bytes) {
            let path = context.path().resolve_embed(&AssetPath::from_path(name.as_ref()));
            files.push((name, context.read_asset_bytes(path).await?));
        }
        Ok(ModelAsset(self.0.load_bytes_with(bytes, files)?))
    }

    fn extensions(&self) -> &[&str] {
        &["onnx", "tflite"]
    }
}
