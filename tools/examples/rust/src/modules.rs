//! The mathematics, with derivatives by hand, and how it is timed.

use std::hint::black_box;
use std::time::{Duration, Instant};

use crate::pb::{Failure, Timing, Value, Verdict, value::Kind};
use crate::values::{field, number, tensor, vector};

pub const NAMES: [&str; 2] = ["hello", "lse"];
/// Keeps a quick function's samples well inside one message.
const MAX_SAMPLES: usize = 100_000_000;

pub type Answer = Result<(Kind, Timing), Failure>;

pub fn failure(verdict: Verdict, message: impl Into<String>) -> Failure {
    Failure {
        verdict: verdict.into(),
        message: message.into(),
        ..Default::default()
    }
}

/// `is_late` says when to give up.
pub fn evaluate(module: &str, function: &str, input: &Value, is_late: &dyn Fn() -> bool) -> Answer {
    match (module, function) {
        ("hello", "square") => hello(|x| x * x, input),
        ("hello", "double") => hello(|x| 2.0 * x, input),
        ("lse", "primal") => repeat(log_sum_exp, Kind::DoubleValue, input, is_late),
        ("lse", "gradient") => repeat(log_sum_exp_gradient, tensor, input, is_late),
        _ => {
            let message = format!("{module} has no function {function:?}");
            Err(failure(Verdict::Unsupported, message))
        }
    }
}

fn maximum(x: &[f64]) -> f64 {
    x.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

fn log_sum_exp(x: &[f64]) -> f64 {
    let peak = maximum(x);
    peak + x.iter().map(|x| (x - peak).exp()).sum::<f64>().ln()
}

fn log_sum_exp_gradient(x: &[f64]) -> Vec<f64> {
    let peak = maximum(x);
    let shares: Vec<f64> = x.iter().map(|x| (x - peak).exp()).collect();
    let total: f64 = shares.iter().sum();
    shares.into_iter().map(|share| share / total).collect()
}

fn hello(function: fn(f64) -> f64, input: &Value) -> Answer {
    let (output, elapsed) = timed(function, number(input, "the input")?);
    Ok((Kind::DoubleValue(output), timing(&[elapsed])))
}

/// Times `function` alone: reading the input and encoding the output are no part of a sample.
fn repeat<T>(
    function: fn(&[f64]) -> T,
    encode: fn(T) -> Kind,
    input: &Value,
    is_late: &dyn Fn() -> bool,
) -> Answer {
    let x = vector(field(input, "x")?, "x")?;
    let min_runs = number(field(input, "min_runs")?, "min_runs")?;
    let min_seconds = number(field(input, "min_seconds")?, "min_seconds")?;
    if !(min_runs + min_seconds).is_finite() {
        let message = "min_runs and min_seconds must be finite";
        return Err(failure(Verdict::Error, message));
    }
    let (mut samples, mut total) = (Vec::new(), Duration::ZERO);
    while !is_late() && samples.len() < MAX_SAMPLES {
        let (output, elapsed) = timed(function, &x);
        samples.push(elapsed);
        total += elapsed;
        if samples.len() as f64 >= min_runs && total.as_secs_f64() >= min_seconds {
            return Ok((encode(output), timing(&samples)));
        }
    }
    let message = format!("gave up after {} repetitions", samples.len());
    Err(failure(Verdict::Timeout, message))
}

/// Without `black_box`, the optimizer could move the work out of the loop or past the clock.
fn timed<X, T>(function: impl Fn(X) -> T, x: X) -> (T, Duration) {
    let start = Instant::now();
    let output = black_box(function(black_box(x)));
    (output, start.elapsed())
}

fn timing(samples: &[Duration]) -> Timing {
    Timing {
        name: "evaluate".into(),
        nanoseconds: samples.iter().map(|d| d.as_nanos() as i64).collect(),
        ..Default::default()
    }
}
