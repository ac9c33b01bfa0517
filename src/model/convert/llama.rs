//! The Llama architecture and its near relatives, Granite and SmolLM3, written as an ONNX graph.
//!
//! The graph takes the next tokens and the keys and values of those before, and gives the logits
//! of the last position only.

use std::fs;
use std::io::Write;
use std::path::Path;

use indicatif::ProgressBar;
use serde::Deserialize;

use super::super::manifest::Shape;
use super::ConvertError;
use super::checkpoint::Checkpoint;
use super::graph::Graph;
use super::onnx::{Attribute, Element};
use super::quantize::{BLOCK, Bits, quantize};

/// Input: the tokens to append.
pub const TOKENS: &str = "tokens";
/// Input: the number of tokens, old and new.
pub const LENGTH: &str = "length";
/// Input: that number less one, which the attention operator wants as well.
pub const LAST_POSITION: &str = "last_position";
/// Output: the score of each token that could come next.
pub const LOGITS: &str = "logits";

/// Each token held costs a few hundred KiB, so the context is kept short.
const MAX_CONTEXT: usize = 3072;
const EMBEDDING: &str = "model.embed_tokens";

/// The input and output names of a layer's keys, then of its values.
pub fn kv_names(layer: usize) -> [(String, String); 2] {
    ["key", "value"].map(|kind| (format!("past.{layer}.{kind}"), format!("present.{layer}.{kind}")))
}

/// What matters in a checkpoint's `config.json`.
#[derive(Deserialize)]
pub struct Config {
    model_type: String,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    vocab_size: usize,
    max_position_embeddings: usize,
    rms_norm_eps: f32,
    rope_theta: f64,
    rope_scaling: Option<serde_json::Value>,
    hidden_act: Option<String>,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
    #[serde(default)]
    tie_word_embeddings: bool,
    /// Granite's factors.
    attention_multiplier: Option<f32>,
    embedding_multiplier: Option<f32>,
    residual_multiplier: Option<f32>,
    logits_scaling: Option<f32>,
    /// SmolLM3's: 0 for each layer that takes no account of position.
    #[serde(default)]
    no_rope_layers: Vec<u8>,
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
        } else if !(is_multiple(self.hidden_size, BLOCK)
            && is_multiple(self.intermediate_size, BLOCK)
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
            layers: self.num_hidden_layers,
            kv_heads: self.num_key_value_heads.unwrap_or(self.num_attention_heads),
            head_size: self.hidden_size / self.num_attention_heads,
            vocabulary: self.vocab_size,
            context: self.max_position_embeddings.min(MAX_CONTEXT),
        }
    }
}

pub fn write(config: &Config, checkpoint: &Checkpoint, to: &Path, bar: &ProgressBar) -> Result<(), ConvertError> {
    bar.set_length(checkpoint.bytes());
    let mut llama = Llama { config, checkpoint, bar, graph: Graph::create(to)? };
    llama.graph.input(TOKENS, Element::I64, &[Some(1), None]);
    llama.graph.input(LENGTH, Element::I32, &[Some(1)]);
    llama.graph.input(LAST_POSITION, Element::I32, &[Some(1)]);
    let rotation = [llama.rotation(f64::cos)?, llama.rotation(f64::sin)?];
    let mut state = llama.embed()?;
    for layer in 0..config.num_hidden_layers {
        state = llama.attend(layer, &state, &rotation)?;
        state = llama.feed_forward(layer, &state)?;
    }
    let logits = llama.predict(&state)?;
    llama.graph.output(LOGITS, &logits, &[Some(1), Some(config.vocab_size)]);
    Ok(llama.graph.save()?)
}

struct Llama<'a> {
    config: &'a Config,
    checkpoint: &'a Checkpoint,
    bar: &'a ProgressBar,
    graph: Graph,
}

/// The name of a value in the graph.
type Value = Result<String, ConvertError>;

impl Llama<'_> {
    /// One of the two tables of rotary position embedding.
    fn rotation(&mut self, wave: fn(f64) -> f64) -> Value {
        let Shape { context, head_size, .. } = self.config.shape();
        let pairs = head_size / 2;
        let angle = |at: usize| (at / pairs) as f64 / self.config.rope_theta.powf((at % pairs) as f64 / pairs as f64);
        let table: Vec<_> = (0..context * pairs).map(|at| wave(angle(at)) as f32).collect();
        Ok(self.graph.floats(&[context, pairs], &table)?)
    }

    /// The table stays at 16 bits: it is mapped from the file, and only the rows in use take up memory.
    fn embed(&mut self) -> Value {
        let dims = [self.config.vocab_size, self.config.hidden_size];
        let tensor = self.checkpoint.weight(EMBEDDING, &dims)?;
        let table = self.graph.constant(Element::Bf16, &dims, |file| {
            for piece in tensor.pieces() {
                let (values, bytes) = piece?;
                let halves: Vec<_> = values.iter().map(|&value| half::bf16::from_f32(value).to_le_bytes()).collect();
                file.write_all(halves.as_flattened())?;
                // A tied table is read again for the output head, and counts then.
                self.bar.inc(if self.config.tie_word_embeddings { 0 } else { bytes });
            }
            Ok::<_, ConvertError>(())
        })?;
        let rows = self.graph.apply("Gather", &[&table, TOKENS], vec![]);
        let rows = self.graph.apply("Cast", &[&rows], vec![Attribute::int("to", Element::F32 as usize)]);
        self.scale(rows, self.config.embedding_multiplier)
    }

    fn scale(&mut self, value: String, factor: Option<f32>) -> Value {
        let Some(factor) = factor else { return Ok(value) };
        let factor = self.graph.floats(&[1], &[factor])?;
        Ok(self.graph.apply("Mul", &[&value, &factor], vec![]))
    }

    fn add_to(&mut self, state: &str, change: String) -> Value {
        let change = self.scale(change, self.config.residual_multiplier)?;
        Ok(self.graph.apply("Add", &[state, &change], vec![]))
    }

    fn attend(&mut self, layer: usize, state: &str, [cos, sin]: &[String; 2]) -> Value {
        let module = |name: &str| format!("model.layers.{layer}.{name}");
        let (width, Shape { kv_heads, head_size, .. }) = (self.config.hidden_size, self.config.shape());
        let normal = self.normalize(&module("input_layernorm"), state)?;
        let parts = [("q", width), ("k", kv_heads * head_size), ("v", kv_heads * head_size)];
        let parts = parts.map(|(part, rows)| (module(&format!("self_attn.{part}_proj")), rows));
        // At 4 bits, these three cause more of the error in the logits than all the other matrices together.
        let packed = self.project(&parts, width, Bits::Eight, &normal)?;

        let [(past_key, present_key), (past_value, present_value)] = kv_names(layer);
        let [mixed, key, value] = self.graph.apply_many(
            "com.microsoft.GroupQueryAttention",
            &[&packed, "", "", &past_key, &past_value, LAST_POSITION, LENGTH, cos, sin],
            vec![
                Attribute::int("num_heads", self.config.num_attention_heads),
                Attribute::int("kv_num_heads", kv_heads),
                Attribute::int("do_rotary", (self.config.no_rope_layers.get(layer) != Some(&0)).into()),
                Attribute::float(
                    "scale",
                    self.config.attention_multiplier.unwrap_or((head_size as f32).sqrt().recip()),
                ),
            ],
        );
        let dims = [Some(1), Some(kv_heads), None, Some(head_size)];
        for (past, present, made) in [(past_key, present_key, key), (past_value, present_value, value)] {
            self.graph.input(&past, Element::F32, &dims);
            self.graph.output(&present, &made, &dims);
        }
        let change = self.project(&[(module("self_attn.o_proj"), width)], width, Bits::Four, &mixed)?;
        self.add_to(state, change)
    }

    fn feed_forward(&mut self, layer: usize, state: &str) -> Value {
        let module = |name: &str| format!("model.layers.{layer}.{name}");
        let (width, inner) = (self.config.hidden_size, self.config.intermediate_size);
        let normal = self.normalize(&module("post_attention_layernorm"), state)?;
        let gate = self.project(&[(module("mlp.gate_proj"), inner)], width, Bits::Four, &normal)?;
        let up = self.project(&[(module("mlp.up_proj"), inner)], width, Bits::Four, &normal)?;
        let sigmoid = self.graph.apply("Sigmoid", &[&gate], vec![]);
        let silu = self.graph.apply("Mul", &[&gate, &sigmoid], vec![]);
        let gated = self.graph.apply("Mul", &[&silu, &up], vec![]);
        let change = self.project(&[(module("mlp.down_proj"), width)], inner, Bits::Four, &gated)?;
        self.add_to(state, change)
    }

    /// The output head has 8 bits, since its errors go straight into the choice of token.
    fn predict(&mut self, state: &str) -> Value {
        let end = self.graph.scalar(-1);
        let last = self.graph.apply("Gather", &[state, &end], vec![Attribute::int("axis", 1)]);
        let normal = self.normalize("model.norm", &last)?;
        let normal = self.scale(normal, self.config.logits_scaling.map(f32::recip))?;
        let head = if self.config.tie_word_embeddings { EMBEDDING } else { "lm_head" };
        self.project(&[(head.into(), self.config.vocab_size)], self.config.hidden_size, Bits::Eight, &normal)
    }

    fn normalize(&mut self, module: &str, input: &str) -> Value {
        let dims = [self.config.hidden_size];
        let mut gains = Vec::new();
        for piece in self.checkpoint.weight(module, &dims)?.pieces() {
            gains.extend(piece?.0);
        }
        let gains = self.graph.floats(&dims, &gains)?;
        let epsilon = Attribute::float("epsilon", self.config.rms_norm_eps);
        Ok(self.graph.apply("SimplifiedLayerNormalization", &[input, &gains], vec![epsilon]))
    }

    /// Multiplies `input` by the matrices of `parts` (a module and its rows), stacked into one.
    fn project(&mut self, parts: &[(String, usize)], columns: usize, bits: Bits, input: &str) -> Value {
        let (rows, blocks) = (parts.iter().map(|part| part.1).sum(), columns / BLOCK);
        let mut scales = Vec::new();
        let codes = self.graph.constant(Element::U8, &[rows, blocks, bits.block_bytes()], |file| {
            for (module, rows) in parts {
                for piece in self.checkpoint.weight(module, &[*rows, columns])?.pieces() {
                    let (weights, bytes) = piece?;
                    file.write_all(&quantize(&weights, bits, &mut scales))?;
                    self.bar.inc(bytes);
                }
            }
            Ok::<_, ConvertError>(())
        })?;
        let scales = self.graph.floats(&[rows, blocks], &scales)?;
        // Accuracy level 4 lets the runtime multiply in 8-bit integers.
        let sizes =
            [("K", columns), ("N", rows), ("bits", bits as usize), ("block_size", BLOCK), ("accuracy_level", 4)];
        let attributes = sizes.map(|(name, value)| Attribute::int(name, value)).into();
        Ok(self.graph.apply("com.microsoft.MatMulNBits", &[input, &codes, &scales], attributes))
    }
}
