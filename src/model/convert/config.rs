//! What matters in a checkpoint's `config.json`.

use std::fs;
use std::path::Path;

use serde::Deserialize;

use super::super::manifest::Shape;
use super::ConvertError;
use super::quantize::SMALLEST_BLOCK;

/// Each token held costs some 100 KiB, so the context is kept short.
const MAX_CONTEXT: usize = 3072;

#[derive(Deserialize)]
pub struct Config {
    model_type: String,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    pub vocab_size: usize,
    max_position_embeddings: usize,
    pub rms_norm_eps: f32,
    pub rope_theta: f64,
    rope_scaling: Option<serde_json::Value>,
    hidden_act: Option<String>,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    /// Granite's factors.
    pub attention_multiplier: Option<f32>,
    pub embedding_multiplier: Option<f32>,
    pub residual_multiplier: Option<f32>,
    pub logits_scaling: Option<f32>,
    /// SmolLM3's: 0 for each layer that takes no account of position.
    #[serde(default)]
    pub no_rope_layers: Vec<u8>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, ConvertError> {
        let text = fs::read(path).map_err(|cause| ConvertError::at(path, cause))?;
        let config: Self = serde_json::from_slice(&text).map_err(|cause| ConvertError::at(path, cause))?;
        config.check().map_err(|cause| ConvertError::at(path, cause))?;
        Ok(config)
    }

    /// Refuses the variants that this graph would get wrong without any error.
    fn check(&self) -> Result<(), String> {
        let is_multiple = |size: usize, of: usize| (1..1 << 20).contains(&size) && size.is_multiple_of(of);
        if !["llama", "granite", "smollm3"].contains(&self.model_type.as_str()) {
            Err(format!("the model type is {}, not llama, granite or smollm3", self.model_type))
        } else if self.rope_scaling.is_some() {
            Err("rope_scaling isn't supported".into())
        } else if self.attention_bias || self.mlp_bias {
            Err("biases aren't supported".into())
        } else if self.hidden_act.as_ref().is_some_and(|activation| activation != "silu") {
            Err("only the silu activation is supported".into())
        } else if !(is_multiple(self.hidden_size, SMALLEST_BLOCK)
            && is_multiple(self.intermediate_size, SMALLEST_BLOCK)
            && is_multiple(self.hidden_size, self.num_attention_heads)
            && is_multiple(self.num_attention_heads, self.shape().kv_heads)
            && is_multiple(self.shape().head_size, 16))
        {
            Err("its sizes don't divide into whole heads and blocks".into())
        } else {
            Ok(())
        }
    }

    pub fn shape(&self) -> Shape {
        Shape {
            width: self.hidden_size,
            layers: self.num_hidden_layers,
            kv_heads: self.num_key_value_heads.unwrap_or(self.num_attention_heads),
            head_size: self.hidden_size / self.num_attention_heads,
            vocabulary: self.vocab_size,
            head_row: if self.tie_word_embeddings { 0 } else { self.vocab_size },
            context: self.max_position_embeddings.min(MAX_CONTEXT),
        }
    }
}
