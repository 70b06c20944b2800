//! The `ai.onnx.ml` domain: classical models and the preparation of their features.
//!
//! Where its specification is silent, as on two-class scores, these follow ONNX Runtime.

mod coefficients;
mod encoders;
mod features;
mod linear;
pub(crate) mod lists;
mod preparation;
mod probabilities;
mod scores;
mod svm;
mod table;
mod tree_ensemble;
mod tree_forms;
mod zip_map;

use nervure_graph::Arity;
use nervure_kernels::pointwise::Unary;

use self::encoders::{LabelEncoder, OneHotEncoder};
use self::features::{ArrayFeatureExtractor, FeatureVectorizer};
use self::linear::LinearModel;
use self::preparation::{Imputer, Normalizer, Scaler};
use self::svm::{SvmClassifier, SvmRegressor};
use crate::Activation;
use crate::catalogue::{ONE, TWO, catalogue, plain};

pub use encoders::label_encoder;

pub use zip_map::ZipMap;

catalogue! {
    "ai.onnx.ml.ArrayFeatureExtractor": TWO, plain(ArrayFeatureExtractor);
    "ai.onnx.ml.Binarizer": ONE, |attributes| {
        let threshold = attributes.take_or("threshold", 0.0)?;
        Ok(Activation::from_unary(Unary::Above { threshold }))
    };
    "ai.onnx.ml.CategoryMapper": ONE, LabelEncoder::category_mapper;
    "ai.onnx.ml.FeatureVectorizer": Arity::VARIADIC, FeatureVectorizer::new;
    "ai.onnx.ml.Imputer": ONE, Imputer::new;
    "ai.onnx.ml.LinearClassifier": ONE.outputs(2), LinearModel::classifier;
    "ai.onnx.ml.LinearRegressor": ONE, LinearModel::regressor;
    "ai.onnx.ml.Normalizer": ONE, Normalizer::new;
    "ai.onnx.ml.OneHotEncoder": ONE, OneHotEncoder::new;
    "ai.onnx.ml.SVMClassifier": ONE.outputs(2), SvmClassifier::new;
    "ai.onnx.ml.SVMRegressor": ONE, SvmRegressor::new;
    "ai.onnx.ml.Scaler": ONE, Scaler::new;
    "ai.onnx.ml.TreeEnsemble": ONE, tree_forms::ensemble;
    "ai.onnx.ml.TreeEnsembleClassifier": ONE.outputs(2), tree_forms::classifier;
    "ai.onnx.ml.TreeEnsembleRegressor": ONE, tree_forms::regressor;
    "ai.onnx.ml.ZipMap": ONE, ZipMap::new;
}
