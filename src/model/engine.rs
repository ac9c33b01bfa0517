//! Runs the graph in ONNX Runtime, remembering the keys and values of the tokens that it saw last.

use std::collections::BTreeMap;
use std::path::Path;

use half::f16;
use ort::environment::Environment;
use ort::logging::LogLevel;
use ort::memory::{Allocator, MemoryInfo};
use ort::session::{IoBinding, Session};
use ort::value::Tensor;

use super::choose::{Logits, shared_prefix};
use super::convert::{EMBEDDINGS, FIRST_WANTED, LAST_POSITION, LENGTH, LIKELY, STATES, kv_names};
use super::manifest::{GRAPH, ROWS, Shape, WEIGHTS};
use super::memory;
use super::rows::Rows;

/// Tokens per run. Working memory grows with it, and speed hardly does beyond it.
const BATCH: usize = 64;
/// How many tokens of a guess are run at once.
const MAX_GUESS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Runtime(#[from] ort::Error),
    #[error(transparent)]
    File(#[from] std::io::Error),
}

pub struct Engine {
    binding: IoBinding,
    session: Session,
    rows: Rows,
    shape: Shape,
    /// The tokens whose keys and values are in the bound buffers.
    seen: Vec<u32>,
    /// What follows the last few prefixes of those, by their lengths.
    predictions: BTreeMap<usize, Prediction>,
    /// How many tokens it has run.
    pub computed: usize,
}

struct Prediction {
    state: Vec<f32>,
    likely: Vec<u32>,
}

impl Engine {
    pub fn load(environment: &Environment, folder: &Path, shape: Shape) -> Result<Self, Error> {
        let (rows, session) = (Rows::open(&folder.join(ROWS), shape)?, session(environment, &folder.join(GRAPH))?);
        memory::release_mappings_of(&folder.join(WEIGHTS))?;
        let mut binding = session.create_binding()?;
        let allocator = Allocator::default();
        // With one buffer as both past and present, attention appends in place and copies nothing.
        for (past, present) in (0..shape.layers).flat_map(kv_names) {
            let mut buffer = Tensor::<f16>::new(&allocator, [1, shape.kv_heads, shape.context, shape.head_size])?;
            memory::release_zeroed(buffer.extract_tensor_mut().1);
            binding.bind_input(past, &buffer)?;
            binding.bind_output(present, buffer)?;
        }
        Ok(Self { binding, session, rows, shape, seen: Vec::new(), predictions: BTreeMap::new(), computed: 0 })
    }

    /// Scores the `candidates` for the token after `tokens`, and its likeliest rivals.
    ///
    /// It computes only what earlier calls haven't. A run costs as much as several more tokens in it, so `guess`, which
    /// may follow, goes into the same one.
    pub fn logits(&mut self, tokens: &[u32], candidates: &[u32], guess: &[u32]) -> Result<Logits, Error> {
        let shared = shared_prefix(&self.seen, tokens);
        if shared < tokens.len() || !self.predictions.contains_key(&tokens.len()) {
            self.seen.truncate(shared.min(tokens.len().saturating_sub(1)));
            self.predictions.clear();
            let guess = &guess[..guess.len().min(MAX_GUESS).min(self.shape.context - tokens.len())];
            let mut batches = tokens[self.seen.len()..].chunks(BATCH);
            let last = batches.next_back().unwrap_or_default();
            batches.try_for_each(|batch| self.append(batch, 1))?;
            self.append(&[last, guess].concat(), guess.len() + 1)?;
        }
        let Prediction { state, likely } = &self.predictions[&tokens.len()];
        likely.iter().chain(candidates).map(|&token| Ok((token, self.rows.logit(token, state)?))).collect()
    }

    /// Predicts what follows each of the last `wanted` tokens.
    fn append(&mut self, batch: &[u32], wanted: usize) -> Result<(), Error> {
        let (length, width) = (self.seen.len() + batch.len(), self.shape.width);
        let binding = &mut self.binding;
        binding.bind_input(EMBEDDINGS, &Tensor::from_array(([1, batch.len(), width], self.rows.embed(batch)?))?)?;
        binding.bind_input(LENGTH, &Tensor::from_array(([1], vec![length as i32]))?)?;
        binding.bind_input(LAST_POSITION, &Tensor::from_array(([1], vec![length as i32 - 1]))?)?;
        binding.bind_input(FIRST_WANTED, &Tensor::from_array(([1], vec![-(wanted as i64)]))?)?;
        // Bound afresh, as their sizes differ from run to run.
        [STATES, LIKELY]
            .into_iter()
            .try_for_each(|name| binding.bind_output_to_device(name, &MemoryInfo::default()))?;
        let outputs = self.session.run_binding(binding)?;
        let (states, likely) =
            (outputs[STATES].try_extract_tensor::<f32>()?.1, outputs[LIKELY].try_extract_tensor::<i64>()?.1);
        let predictions = states.chunks(width).zip(likely.chunks(likely.len() / wanted)).map(|(state, likely)| {
            Prediction { state: state.into(), likely: likely.iter().map(|&token| token as u32).collect() }
        });
        self.predictions.extend((length + 1 - wanted..).zip(predictions));
        self.seen.extend(batch);
        self.computed += batch.len();
        Ok(())
    }
}

fn session(environment: &Environment, graph: &Path) -> ort::Result<Session> {
    Session::builder(environment)?
        .with_log_level(LogLevel::Error)?
        // An explicit count also stops the runtime from pinning its threads to cores.
        .with_intra_threads(std::thread::available_parallelism().map_or(1, usize::from))?
        // A pattern is kept for each length of input, and lengths rarely repeat.
        .with_memory_pattern(false)?
        .commit_from_file(graph)
}
