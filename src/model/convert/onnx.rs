//! The few messages of `onnx.proto` that the converter writes, with the field numbers of that schema.

use prost::Message;

#[derive(Clone, Copy)]
pub enum Element {
    F32 = 1,
    U8 = 2,
    I32 = 6,
    I64 = 7,
    F16 = 10,
}

#[derive(Message)]
pub struct Model {
    #[prost(int64, tag = 1)]
    pub ir_version: i64,
    #[prost(string, tag = 2)]
    pub producer: String,
    #[prost(message, tag = 7)]
    pub graph: Option<Graph>,
    #[prost(message, repeated, tag = 8)]
    pub operator_sets: Vec<OperatorSet>,
}

#[derive(Message)]
pub struct OperatorSet {
    #[prost(string, tag = 1)]
    pub domain: String,
    #[prost(int64, tag = 2)]
    pub version: i64,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = 1)]
    pub nodes: Vec<Node>,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(message, repeated, tag = 5)]
    pub initializers: Vec<Tensor>,
    #[prost(message, repeated, tag = 11)]
    pub inputs: Vec<ValueInfo>,
    #[prost(message, repeated, tag = 12)]
    pub outputs: Vec<ValueInfo>,
}

#[derive(Message)]
pub struct Node {
    #[prost(string, repeated, tag = 1)]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    pub outputs: Vec<String>,
    #[prost(string, tag = 4)]
    pub operator: String,
    #[prost(message, repeated, tag = 5)]
    pub attributes: Vec<Attribute>,
    #[prost(string, tag = 7)]
    pub domain: String,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(float, optional, tag = 2)]
    real: Option<f32>,
    #[prost(int64, optional, tag = 3)]
    integer: Option<i64>,
    #[prost(int32, tag = 20)]
    kind: i32,
}

impl Attribute {
    pub fn float(name: &str, value: f32) -> Self {
        Self { name: name.into(), real: Some(value), integer: None, kind: 1 }
    }

    pub fn int(name: &str, value: usize) -> Self {
        Self { name: name.into(), real: None, integer: Some(value as i64), kind: 2 }
    }
}

#[derive(Message)]
pub struct Tensor {
    #[prost(int64, repeated, tag = 1)]
    dims: Vec<i64>,
    #[prost(int32, tag = 2)]
    element: i32,
    #[prost(int64, repeated, tag = 7)]
    integers: Vec<i64>,
    #[prost(string, tag = 8)]
    pub name: String,
    #[prost(message, repeated, tag = 13)]
    external_data: Vec<Entry>,
    #[prost(bool, tag = 14)]
    is_external: bool,
}

impl Tensor {
    pub fn integers(name: &str, values: &[i64]) -> Self {
        let dims = vec![values.len() as i64];
        Self { name: name.into(), element: Element::I64 as i32, dims, integers: values.into(), ..Self::default() }
    }

    /// A tensor whose data is the range `bytes` of a file beside the graph.
    pub fn external(name: &str, element: Element, dims: &[usize], file: &str, bytes: std::ops::Range<u64>) -> Self {
        let place = [
            ("location", file.into()),
            ("offset", bytes.start.to_string()),
            ("length", (bytes.end - bytes.start).to_string()),
        ];
        Self {
            dims: dims.iter().map(|&size| size as i64).collect(),
            element: element as i32,
            integers: Vec::new(),
            name: name.into(),
            external_data: place.map(|(key, value)| Entry { key: key.into(), value }).into(),
            is_external: true,
        }
    }
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    value: String,
}

#[derive(Message)]
pub struct ValueInfo {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(message, tag = 2)]
    kind: Option<Type>,
}

impl ValueInfo {
    /// A graph's input or output. A dimension of `None` may differ from run to run.
    pub fn new(name: &str, element: Element, dims: &[Option<usize>]) -> Self {
        let dims = dims.iter().map(|size| Dimension { size: size.map(|size| size as i64) }).collect();
        let tensor = TensorType { element: element as i32, shape: Some(Shape { dims }) };
        Self { name: name.into(), kind: Some(Type { tensor: Some(tensor) }) }
    }
}

#[derive(Message)]
struct Type {
    #[prost(message, tag = 1)]
    tensor: Option<TensorType>,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = 1)]
    element: i32,
    #[prost(message, tag = 2)]
    shape: Option<Shape>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = 1)]
    dims: Vec<Dimension>,
}

#[derive(Message)]
struct Dimension {
    #[prost(int64, optional, tag = 1)]
    size: Option<i64>,
}
