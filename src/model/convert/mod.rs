//! Converts a Llama-family checkpoint to a 4-bit ONNX graph, a few megabytes at a time.

mod checkpoint;
mod config;
mod graph;
mod llama;
mod onnx;
mod quantize;

use std::path::{Path, PathBuf};
use std::{fs, io};

use indicatif::ProgressBar;

use super::manifest::{Shape, TOKENIZER};
use super::vocabulary::Vocabulary;
use checkpoint::Checkpoint;

pub use llama::{EMBEDDINGS, FIRST_WANTED, LAST_POSITION, LENGTH, LIKELY, STATES, kv_names};

#[derive(Debug, thiserror::Error)]
pub enum ConvertError {
    #[error(
        "can't convert {}: {cause}; give a Llama-family checkpoint folder with config.json, tokenizer.json and \
         safetensors files, or a model's folder in another box's cache",
        path.display()
    )]
    Checkpoint { path: PathBuf, cause: String },
    #[error("can't write the converted model: {0}; check the cache's free space, then pull again")]
    Write(#[from] io::Error),
}

impl ConvertError {
    fn at(path: &Path, cause: impl ToString) -> Self {
        Self::Checkpoint { path: path.into(), cause: cause.to_string() }
    }
}

/// Writes the graph, its weights and the tokenizer into the folder `to`.
pub fn convert(from: &Path, to: &Path, bar: &ProgressBar) -> Result<Shape, ConvertError> {
    let config = config::Config::read(&from.join("config.json"))?;
    let tokenizer = from.join(TOKENIZER);
    Vocabulary::load(&tokenizer).map_err(|cause| ConvertError::at(&tokenizer, cause))?;
    fs::write(to.join(TOKENIZER), fs::read(&tokenizer)?)?;
    llama::write(&config, &Checkpoint::open(from)?, to, bar)?;
    Ok(config.shape())
}

#[cfg(test)]
pub(super) mod tests {
    use prost::Message;
    use safetensors::tensor::{Dtype, TensorView};
    use serde_json::json;

    use super::super::manifest::{GRAPH, WEIGHTS};
    use super::super::vocabulary::tests::TINY_TOKENIZER;
    use super::*;

    /// A one-layer model of width 32.
    pub fn tiny_checkpoint() -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        let config = json!({
            "model_type": "llama", "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1,
            "num_attention_heads": 2, "vocab_size": 32, "max_position_embeddings": 16, "rms_norm_eps": 1e-5,
            "rope_theta": 10000, "tie_word_embeddings": true,
        });
        fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        fs::write(folder.path().join(TOKENIZER), TINY_TOKENIZER).unwrap();
        let data: Vec<u8> = (0..1024u16).flat_map(|n| half::bf16::from_f32(f32::from(n).sin()).to_le_bytes()).collect();
        let view = |shape: &[usize]| {
            TensorView::new(Dtype::BF16, shape.into(), &data[..2 * shape.iter().product::<usize>()]).unwrap()
        };
        let attention = ["q", "k", "v", "o"].map(|name| format!("layers.0.self_attn.{name}_proj"));
        let mlp = ["gate", "up", "down"].map(|name| format!("layers.0.mlp.{name}_proj"));
        let matrices = attention.into_iter().chain(mlp).chain(["embed_tokens".into()]).map(|n| (n, view(&[32, 32])));
        let norms = ["layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm"];
        let tensors = matrices.chain(norms.map(|name| (name.into(), view(&[32]))));
        let bytes = safetensors::serialize(tensors.map(|(name, view)| (format!("model.{name}.weight"), view)), None);
        fs::write(folder.path().join("model.safetensors"), bytes.unwrap()).unwrap();
        folder
    }

    fn complaint(from: &Path) -> String {
        convert(from, tempfile::tempdir().unwrap().path(), &ProgressBar::hidden()).unwrap_err().to_string()
    }

    #[test]
    fn every_node_reads_only_what_is_defined_before_it() {
        let to = tempfile::tempdir().unwrap();
        convert(tiny_checkpoint().path(), to.path(), &ProgressBar::hidden()).unwrap();
        assert!(to.path().join(WEIGHTS).is_file());
        let graph = onnx::Model::decode(&*fs::read(to.path().join(GRAPH)).unwrap()).unwrap().graph.unwrap();
        let mut defined = vec![String::new()];
        defined.extend(graph.inputs.into_iter().map(|input| input.name));
        defined.extend(graph.initializers.into_iter().map(|tensor| tensor.name));
        for node in graph.nodes {
            assert!(node.inputs.iter().all(|input| defined.contains(input)), "{node:?}");
            defined.extend(node.outputs);
        }
        assert!(graph.outputs.iter().all(|output| defined.contains(&output.name)));
    }

    #[test]
    fn a_model_that_would_convert_wrongly_is_refused() {
        for (key, value, cause) in [
            ("model_type", json!("gpt2"), "gpt2"),
            ("rope_scaling", json!({ "factor": 8 }), "rope_scaling"),
            ("attention_bias", json!(true), "biases"),
            ("num_attention_heads", json!(0), "sizes"),
            ("intermediate_size", json!(64), "has shape"),
            ("num_hidden_layers", json!(2), "model.layers.1"),
        ] {
            let from = tiny_checkpoint();
            let path = from.path().join("config.json");
            let mut config: serde_json::Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
            config[key] = value;
            fs::write(path, config.to_string()).unwrap();
            assert!(complaint(from.path()).contains(cause), "{key}");
        }
    }

    #[test]
    fn a_truncated_checkpoint_is_refused() {
        let from = tiny_checkpoint();
        let file = fs::File::options().write(true).open(from.path().join("model.safetensors")).unwrap();
        file.set_len(file.metadata().unwrap().len() - 1).unwrap();
        assert!(complaint(from.path()).contains("cut short"));
    }
}
