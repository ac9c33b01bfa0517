//! Assembles an ONNX graph, streaming its weights to a file beside it. Values are known by their names.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use prost::Message;

use super::super::manifest::{GRAPH, WEIGHTS};
use super::onnx::{self, Attribute, Element, Node, OperatorSet, Tensor, ValueInfo};

/// The domain of ONNX Runtime's own operators.
const MICROSOFT: &str = "com.microsoft";
/// The runtime maps weights from the file, so each starts on a page.
const ALIGNMENT: u64 = 4096;

pub struct Graph {
    folder: PathBuf,
    weights: File,
    proto: onnx::Graph,
}

impl Graph {
    pub fn create(folder: &Path) -> io::Result<Self> {
        let proto = onnx::Graph { name: "decoder".into(), ..Default::default() };
        Ok(Self { folder: folder.into(), weights: File::create(folder.join(WEIGHTS))?, proto })
    }

    pub fn input(&mut self, name: &str, element: Element, dims: &[Option<usize>]) {
        self.proto.inputs.push(ValueInfo::new(name, element, dims));
    }

    /// Exposes `value` under another name.
    pub fn output(&mut self, name: &str, value: &str, element: Element, dims: &[Option<usize>]) {
        let uses = self.proto.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
        uses.filter(|it| *it == value).for_each(|it| *it = name.into());
        self.proto.outputs.push(ValueInfo::new(name, element, dims));
    }

    /// Applies an operator that has one result. Write `com.microsoft.Name` for one of that domain.
    pub fn apply(&mut self, operator: &str, inputs: &[&str], attributes: Vec<Attribute>) -> String {
        let [output] = self.apply_many(operator, inputs, attributes);
        output
    }

    pub fn apply_many<const N: usize>(
        &mut self,
        operator: &str,
        inputs: &[&str],
        attributes: Vec<Attribute>,
    ) -> [String; N] {
        let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
        let outputs = std::array::from_fn(|n| format!("{operator}.{}.{n}", self.proto.nodes.len()));
        self.proto.nodes.push(Node {
            inputs: inputs.iter().map(|&input| input.into()).collect(),
            outputs: outputs.to_vec(),
            operator: operator.into(),
            attributes,
            domain: domain.into(),
        });
        outputs
    }

    pub fn integers(&mut self, values: &[i64]) -> String {
        let name = self.next_constant();
        self.proto.initializers.push(Tensor::integers(&name, values));
        name
    }

    pub fn floats(&mut self, dims: &[usize], values: &[f32]) -> io::Result<String> {
        let bytes: Vec<_> = values.iter().map(|value| value.to_le_bytes()).collect();
        self.constant(Element::F32, dims, |file| file.write_all(bytes.as_flattened()))
    }

    /// Joins values of three dimensions along the last.
    pub fn join(&mut self, values: &[String]) -> String {
        let values: Vec<_> = values.iter().map(String::as_str).collect();
        self.apply("Concat", &values, vec![Attribute::int("axis", 2)])
    }

    pub fn cast(&mut self, value: &str, to: Element) -> String {
        self.apply("Cast", &[value], vec![Attribute::int("to", to as usize)])
    }

    /// A constant whose bytes `fill` writes.
    pub fn constant<E: From<io::Error>>(
        &mut self,
        element: Element,
        dims: &[usize],
        fill: impl FnOnce(&mut File) -> Result<(), E>,
    ) -> Result<String, E> {
        let start = self.weights.stream_position()?.next_multiple_of(ALIGNMENT);
        self.weights.seek(SeekFrom::Start(start))?;
        fill(&mut self.weights)?;
        let (name, end) = (self.next_constant(), self.weights.stream_position()?);
        self.proto.initializers.push(Tensor::external(&name, element, dims, WEIGHTS, start..end));
        Ok(name)
    }

    fn next_constant(&self) -> String {
        format!("constant.{}", self.proto.initializers.len())
    }

    pub fn save(self) -> io::Result<()> {
        let sets = [("", 21), (MICROSOFT, 1)].map(|(domain, version)| OperatorSet { domain: domain.into(), version });
        let model = onnx::Model {
            ir_version: 10,
            producer: "labharness".into(),
            graph: Some(self.proto),
            operator_sets: sets.into(),
        };
        fs::write(self.folder.join(GRAPH), model.encode_to_vec())
    }
}
