//! `ToolService`. It declares no capability, so PutBlob and Analyse stay unimplemented.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tonic::{Request, Response, Status};

use crate::modules::{self, failure};
use crate::pb::{self, Verdict, define_response, evaluate_request, evaluate_response, module};

/// Results are keyed by it. A tool of your own needs a random UUID of its own.
const ID: &str = "63278aa2-f0f6-47da-b96d-bddc71ae6c62";
const CPU_ID: &str = "b92cadd5-7c12-48d5-bd6d-610b94e89fc1";
const DEFAULT_TIMEOUT_SECONDS: f64 = 600.0;
const MAX_LIVE_MODULES: usize = 64;

type Reply<T> = Result<Response<T>, Status>;

#[derive(Default)]
pub struct Tool {
    /// The module behind each live handle.
    live: Mutex<HashMap<String, String>>,
}

fn refuse_settings(settings: &HashMap<String, String>) -> Result<(), Status> {
    settings.keys().next().map_or(Ok(()), |name| {
        let message = format!("rust-example has no setting {name:?}");
        Err(Status::invalid_argument(message))
    })
}

#[tonic::async_trait]
impl pb::tool_service_server::ToolService for Tool {
    async fn describe(&self, request: Request<pb::DescribeRequest>) -> Reply<pb::DescribeResponse> {
        refuse_settings(&request.get_ref().settings)?;
        Ok(Response::new(pb::DescribeResponse {
            name: "rust-example".into(),
            id: ID.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            device: Some(pb::Device {
                name: "cpu".into(),
                id: CPU_ID.into(),
            }),
            threads: 1,
            ..Default::default()
        }))
    }

    async fn define(&self, request: Request<pb::DefineRequest>) -> Reply<pb::DefineResponse> {
        let module = request.into_inner().module.unwrap_or_default();
        refuse_settings(&module.settings)?;
        let result = match module.source {
            Some(module::Source::Name(name)) if modules::NAMES.contains(&name.as_str()) => {
                let mut live = self.live.lock().unwrap();
                if live.len() >= MAX_LIVE_MODULES {
                    return Err(Status::resource_exhausted("too many modules are live"));
                }
                // Random, so that a handle from before a restart names nothing.
                let handle = format!("{:016x}", RandomState::new().hash_one(&name));
                live.insert(handle.clone(), name);
                define_response::Result::Handle(handle)
            }
            Some(_) => {
                let message = format!("the modules are {}", modules::NAMES.join(" and "));
                define_response::Result::Failure(failure(Verdict::Unsupported, message))
            }
            None => return Err(Status::invalid_argument("the request names no module")),
        };
        Ok(Response::new(pb::DefineResponse {
            result: Some(result),
            ..Default::default()
        }))
    }

    async fn evaluate(&self, request: Request<pb::EvaluateRequest>) -> Reply<pb::EvaluateResponse> {
        let (start, request) = (Instant::now(), request.into_inner());
        let Some(evaluate_request::Target::Handle(handle)) = request.target else {
            return Err(Status::invalid_argument("Evaluate needs a handle"));
        };
        let Some(module) = self.live.lock().unwrap().get(&handle).cloned() else {
            return Err(Status::not_found("that handle is not live"));
        };
        let seconds = match request.timeout_seconds {
            given if given > 0.0 => given,
            _ => DEFAULT_TIMEOUT_SECONDS,
        };
        // A cancelled call drops `caller`. Its work must stop, or it would slow the next one's.
        let caller = Arc::new(());
        let waiting = Arc::downgrade(&caller);
        let is_late =
            move || waiting.strong_count() == 0 || start.elapsed().as_secs_f64() > seconds;
        let input = request.input.unwrap_or_default();
        // On a thread of its own, so that health checks are answered meanwhile.
        let work = move || modules::evaluate(&module, &request.function, &input, &is_late);
        let answer = tokio::task::spawn_blocking(work)
            .await
            .unwrap_or_else(|panic| Err(failure(Verdict::Error, panic.to_string())));
        let mut response = pb::EvaluateResponse::default();
        response.result = Some(match answer {
            Ok((output, timing)) => {
                response.timings.push(timing);
                evaluate_response::Result::Output(pb::Value { kind: Some(output) })
            }
            Err(failure) => evaluate_response::Result::Failure(failure),
        });
        Ok(Response::new(response))
    }

    async fn release(&self, request: Request<pb::ReleaseRequest>) -> Reply<pb::ReleaseResponse> {
        self.live.lock().unwrap().remove(&request.get_ref().handle);
        Ok(Response::new(pb::ReleaseResponse {}))
    }
}
