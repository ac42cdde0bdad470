//! Numbers to and from the protocol's `Value`. Bad input fails its own round and nothing else.

use crate::modules::failure;
use crate::pb::{Failure, Tensor, Value, Verdict, value::Kind};

fn malformed(message: String) -> Failure {
    Failure {
        stage: "input".into(),
        ..failure(Verdict::Error, message)
    }
}

pub fn field<'a>(input: &'a Value, name: &str) -> Result<&'a Value, Failure> {
    match &input.kind {
        Some(Kind::StructValue(parts)) => parts.fields.get(name),
        _ => None,
    }
    .ok_or_else(|| malformed(format!("the input has no field {name}")))
}

pub fn number(value: &Value, name: &str) -> Result<f64, Failure> {
    match value.kind {
        Some(Kind::DoubleValue(x)) => Ok(x),
        Some(Kind::IntValue(x)) => Ok(x as f64),
        _ => Err(malformed(format!("{name} must be a number"))),
    }
}

pub fn vector(value: &Value, name: &str) -> Result<Vec<f64>, Failure> {
    let numbers = match &value.kind {
        Some(Kind::TensorValue(tensor)) if tensor.dtype == "float64" => {
            let (elements, rest) = tensor.data.as_chunks();
            let fits = rest.is_empty() && tensor.shape == [elements.len() as i64];
            fits.then(|| elements.iter().copied().map(f64::from_le_bytes).collect())
        }
        Some(Kind::ListValue(list)) => list.values.iter().map(|x| number(x, name).ok()).collect(),
        _ => None,
    };
    numbers
        .filter(|numbers: &Vec<f64>| !numbers.is_empty())
        .ok_or_else(|| malformed(format!("{name} must be a vector of one float64 or more")))
}

pub fn tensor(numbers: Vec<f64>) -> Kind {
    Kind::TensorValue(Tensor {
        dtype: "float64".into(),
        shape: vec![numbers.len() as i64],
        data: numbers.iter().flat_map(|x| x.to_le_bytes()).collect(),
        ..Default::default()
    })
}
