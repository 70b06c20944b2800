//! What a file says of a model that has no bearing on a run.

use std::collections::BTreeMap;

use nervure_graph::{Graph, Notes};
use prost::Message;

use crate::proto;

/// What an ONNX file says of its model as a whole. A field that it leaves out is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The program that wrote the file.
    pub producer: String,
    /// The version of that program.
    pub producer_version: String,
    /// The namespace of the model, such as `com.example`.
    pub domain: String,
    /// The version of the model.
    pub version: i64,
    /// The model's documentation.
    pub description: String,
    /// The name of the main graph.
    pub graph_name: String,
    /// The main graph's documentation.
    pub graph_description: String,
    /// The exporter's own keys and values, such as a robot's joint names.
    pub properties: BTreeMap<String, String>,
}

impl Metadata {
    /// Decodes what was kept when a graph was read.
    pub fn of(graph: &Graph) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let model = proto::Model::decode(&*graph.model_notes().0).unwrap_or_default();
        let main = graph.get::<Notes>(graph.subgraphs()[0]);
        let main = main.and_then(|notes| proto::Graph::decode(&*notes.0).ok()).unwrap_or_default();
        let entries = model.metadata.iter().filter_map(|bytes| proto::Entry::decode(&**bytes).ok());
        Self {
            properties: entries.map(|entry| (entry.key, entry.value)).collect(),
            domain: text(&model.domain),
            version: model.version,
            description: text(&model.documentation),
            graph_name: graph.main().name().into(),
            graph_description: text(&main.documentation),
            producer: model.producer,
            producer_version: model.producer_version,
        }
    }
}
