//! A diffbench tool with the modules `hello` and `lse`. Its one argument is where to listen.

// A Failure is the protocol's own message, and is made at most once a call.
#![allow(clippy::result_large_err)]

mod modules;
mod service;
mod values;

#[allow(clippy::all)]
mod pb {
    tonic::include_proto!("diffbench.v1");
}

use std::{env, error::Error, fs, net::SocketAddr, process::ExitCode};

use subtle::ConstantTimeEq;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Server, server::TcpIncoming};
use tonic::{Request, Status};

use pb::tool_service_server::ToolServiceServer;

const DEFAULT_ADDRESS: &str = "127.0.0.1:50051";
/// The protocol's limit. tonic's own, 4 MiB, is too little for lse's larger inputs.
const MAX_MESSAGE_BYTES: usize = 1 << 30;
const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let address = env::args().nth(1).unwrap_or(DEFAULT_ADDRESS.into());
    if let Err(error) = serve(&address).await {
        eprintln!("cannot serve on {address}: {error}");
        return ExitCode::from(2);
    }
    ExitCode::SUCCESS
}

async fn serve(address: &str) -> Result<(), Box<dyn Error>> {
    let (address, token): (SocketAddr, _) = (address.parse()?, token()?);
    if token.is_empty() && !address.ip().is_loopback() {
        return Err("an address off loopback needs DIFFBENCH_TOKEN".into());
    }
    if env::var_os("DIFFBENCH_TLS_CERT").is_some_and(|path| !path.is_empty()) {
        return Err("DIFFBENCH_TLS_CERT is set, and this example has no TLS".into());
    }
    let guard = move |request| admit(request, &token);
    let tool = ToolServiceServer::new(service::Tool::default())
        .max_decoding_message_size(MAX_MESSAGE_BYTES);
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter
        .set_serving::<ToolServiceServer<service::Tool>>()
        .await;
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .build_v1()?;
    // Without nodelay, a small answer can wait 40 ms for an acknowledgement.
    let listener = TcpIncoming::bind(address)?.with_nodelay(Some(true));
    println!("Listening on {}", listener.local_addr()?);
    Server::builder()
        .add_service(health)
        .add_service(InterceptedService::new(reflection, guard.clone()))
        .add_service(InterceptedService::new(tool, guard))
        .serve_with_incoming(listener)
        .await?;
    Ok(())
}

/// Empty if there is none.
fn token() -> Result<String, String> {
    let given = |name| env::var(name).ok().filter(|text| !text.is_empty());
    let Some(path) = given("DIFFBENCH_TOKEN_FILE") else {
        return Ok(given("DIFFBENCH_TOKEN").unwrap_or_default().trim().into());
    };
    if given("DIFFBENCH_TOKEN").is_some() {
        return Err("set DIFFBENCH_TOKEN or DIFFBENCH_TOKEN_FILE, not both".into());
    }
    match fs::read_to_string(&path) {
        Ok(text) if text.trim().is_empty() => Err(format!("{path} holds no token")),
        Ok(text) => Ok(text.trim().into()),
        Err(error) => Err(format!("{path}: {error}")),
    }
}

fn admit(request: Request<()>, token: &str) -> Result<Request<()>, Status> {
    let header = request.metadata().get("authorization");
    let shown = header.and_then(|header| header.as_bytes().strip_prefix(b"Bearer "));
    if token.is_empty() || shown.is_some_and(|shown| shown.ct_eq(token.as_bytes()).into()) {
        Ok(request)
    } else {
        Err(Status::unauthenticated("the token is missing or wrong"))
    }
}
