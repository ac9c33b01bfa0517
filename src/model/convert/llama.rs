//! The Llama architecture and its near relatives, Granite and SmolLM3, written as an ONNX graph.
//!
//! The graph takes the next tokens' embeddings and the keys and values of those before. Its output head, at 4 bits, is
//! too rough to choose a token, so it only names the likely ones, and the engine scores those from their exact rows.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use indicatif::ProgressBar;

use super::super::manifest::{ROWS, Shape};
use super::ConvertError;
use super::checkpoint::{Checkpoint, Tensor};
use super::config::Config;
use super::graph::Graph;
use super::onnx::{Attribute, Element};
use super::quantize::{Grain, Quantizer};

/// Input: the rows of the tokens to append.
pub const EMBEDDINGS: &str = "embeddings";
/// Input: the number of tokens, old and new.
pub const LENGTH: &str = "length";
/// Input: that number less one, which the attention operator wants as well.
pub const LAST_POSITION: &str = "last_position";
/// Input: the first of the new tokens for which the outputs are wanted.
pub const FIRST_WANTED: &str = "first_wanted";
/// Output: for each, the state whose product with a token's row is that token's logit.
pub const STATES: &str = "states";
/// Output: for each, the tokens that are likeliest to come next.
pub const LIKELY: &str = "likely";

const LIKELY_TOKENS: usize = 64;
/// The runtime holds a matrix twice while it loads it, so the head is loaded in parts.
const HEAD_ROWS_AT_ONCE: usize = 16_384;
const EMBEDDING: &str = "model.embed_tokens";
const HEAD: &str = "lm_head";

/// The input and output names of a layer's keys, then of its values.
pub fn kv_names(layer: usize) -> [(String, String); 2] {
    ["key", "value"].map(|kind| (format!("past.{layer}.{kind}"), format!("present.{layer}.{kind}")))
}

pub fn write(config: &Config, checkpoint: &Checkpoint, to: &Path, bar: &ProgressBar) -> Result<(), ConvertError> {
    bar.set_length(checkpoint.bytes());
    let mut llama = Llama { config, checkpoint, bar, graph: Graph::create(to)? };
    llama.write_rows(&to.join(ROWS))?;
    llama.graph.input(EMBEDDINGS, Element::F32, &[Some(1), None, Some(config.hidden_size)]);
    llama.graph.input(LENGTH, Element::I32, &[Some(1)]);
    llama.graph.input(LAST_POSITION, Element::I32, &[Some(1)]);
    llama.graph.input(FIRST_WANTED, Element::I64, &[Some(1)]);
    let rotation = [llama.rotation(f64::cos)?, llama.rotation(f64::sin)?];
    let mut state = llama.scale(EMBEDDINGS.into(), config.embedding_multiplier)?;
    for layer in 0..config.num_hidden_layers {
        state = llama.attend(layer, &state, &rotation)?;
        if layer + 1 == config.num_hidden_layers {
            let [end, axis] = [i64::MAX, 1].map(|value| llama.graph.integers(&[value]));
            state = llama.graph.apply("Slice", &[&state, FIRST_WANTED, &end, &axis], vec![]);
        }
        state = llama.feed_forward(layer, &state)?;
    }
    llama.predict(&state)?;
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
        let table: Vec<_> = (0..context * pairs).map(|at| half::f16::from_f64(wave(angle(at))).to_le_bytes()).collect();
        Ok(self.graph.constant(Element::F16, &[context, pairs], |file| file.write_all(table.as_flattened()))?)
    }

    /// The embedding at 16 bits, and then the output head if that is a matrix of its own.
    fn write_rows(&self, path: &Path) -> Result<(), ConvertError> {
        let mut file = File::create(path)?;
        for module in [EMBEDDING, HEAD].into_iter().take(if self.config.tie_word_embeddings { 1 } else { 2 }) {
            for piece in self.checkpoint.weight(module, &[self.config.vocab_size, self.config.hidden_size])?.pieces() {
                let halves: Vec<_> = piece?.0.iter().map(|&value| half::bf16::from_f32(value).to_le_bytes()).collect();
                file.write_all(halves.as_flattened())?;
            }
        }
        Ok(())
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
        let matrix =
            |part: &str, rows| self.checkpoint.weight(&module(&format!("self_attn.{part}_proj")), &[rows, width]);
        let [query, key, value, output] = [
            matrix("q", width)?,
            matrix("k", kv_heads * head_size)?,
            matrix("v", kv_heads * head_size)?,
            matrix("o", width)?,
        ];
        let query = self.project(&[query], Grain::PLAIN, &normal)?;
        // These two are small, and at 4 bits cause more of the error in the logits than any others.
        let key_and_value = self.project(&[key, value], Grain::FINE, &normal)?;
        let packed = self.graph.join(&[query, key_and_value]);
        // This halves the memory for past keys and values.
        let packed = self.graph.cast(&packed, Element::F16);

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
            self.graph.input(&past, Element::F16, &dims);
            self.graph.output(&present, &made, Element::F16, &dims);
        }
        let mixed = self.graph.cast(&mixed, Element::F32);
        let change = self.project(&[output], Grain::PLAIN, &mixed)?;
        self.add_to(state, change)
    }

    fn feed_forward(&mut self, layer: usize, state: &str) -> Value {
        let module = |name: &str| format!("model.layers.{layer}.{name}");
        let (width, inner) = (self.config.hidden_size, self.config.intermediate_size);
        let normal = self.normalize(&module("post_attention_layernorm"), state)?;
        let matrix =
            |part: &str, shape: [usize; 2]| self.checkpoint.weight(&module(&format!("mlp.{part}_proj")), &shape);
        let [gate, up, down] =
            [matrix("gate", [inner, width])?, matrix("up", [inner, width])?, matrix("down", [width, inner])?];
        let (gate, up) = (self.project(&[gate], Grain::COARSE, &normal)?, self.project(&[up], Grain::PLAIN, &normal)?);
        let sigmoid = self.graph.apply("Sigmoid", &[&gate], vec![]);
        let silu = self.graph.apply("Mul", &[&gate, &sigmoid], vec![]);
        let gated = self.graph.apply("Mul", &[&silu, &up], vec![]);
        // The first layers and the last make a few huge activations here, which 4 bits would distort.
        let is_outermost = layer < 2 || layer + 1 == self.config.num_hidden_layers;
        let change = self.project(&[down], if is_outermost { Grain::FINE } else { Grain::PLAIN }, &gated)?;
        self.add_to(state, change)
    }

    fn predict(&mut self, state: &str) -> Result<(), ConvertError> {
        let Shape { width, vocabulary, .. } = self.config.shape();
        let normal = self.normalize("model.norm", state)?;
        let normal = self.scale(normal, self.config.logits_scaling.map(f32::recip))?;
        let head = if self.config.tie_word_embeddings { EMBEDDING } else { HEAD };
        let parts = self.checkpoint.weight(head, &[vocabulary, width])?.split(HEAD_ROWS_AT_ONCE);
        let parts: Vec<_> =
            parts.map(|part| self.project(&[part], Grain::COARSE, &normal)).collect::<Result<_, _>>()?;
        let logits = self.graph.join(&parts);
        let count = LIKELY_TOKENS.min(vocabulary);
        let wanted = self.graph.integers(&[count as i64]);
        let [_, likely] = self.graph.apply_many("TopK", &[&logits, &wanted], vec![]);
        self.graph.output(STATES, &normal, Element::F32, &[Some(1), None, Some(width)]);
        self.graph.output(LIKELY, &likely, Element::I64, &[Some(1), None, Some(count)]);
        Ok(())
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

    /// Multiplies `input` by the matrices of `parts`, stacked into one.
    fn project(&mut self, parts: &[Tensor], grain: Grain, input: &str) -> Value {
        let columns = parts[0].columns;
        let (rows, mut quantizer) = (parts.iter().map(|part| part.rows).sum(), Quantizer::new(grain, columns));
        let (block, blocks) = (quantizer.block, quantizer.blocks_per_row);
        let codes = self.graph.constant(Element::U8, &[rows, blocks, quantizer.bytes(block)], |file| {
            for piece in parts.iter().flat_map(Tensor::pieces) {
                let (weights, bytes) = piece?;
                file.write_all(&quantizer.codes(&weights))?;
                self.bar.inc(bytes);
            }
            Ok::<_, ConvertError>(())
        })?;
        let scales = self.graph.floats(&[rows, blocks], &quantizer.scales)?;
        let zeros = quantizer.zeros();
        let zeros =
            self.graph.constant(Element::U8, &[rows, quantizer.bytes(blocks)], |file| file.write_all(&zeros))?;
        // Accuracy level 4 lets the runtime multiply in 8-bit integers.
        let sizes = [("K", columns), ("N", rows), ("bits", grain.bits), ("block_size", block), ("accuracy_level", 4)];
        let attributes = sizes.map(|(name, value)| Attribute::int(name, value)).into();
        Ok(self.graph.apply("com.microsoft.MatMulNBits", &[input, &codes, &scales, &zeros], attributes))
    }
}
