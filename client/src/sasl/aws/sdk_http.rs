//! Carries the AWS SDK's requests as a token endpoint's are carried.
//!
//! The SDK's own HTTP client brings aws-lc, which needs more to build than a C compiler, and which
//! would stand beside the crypto provider that the program has chosen.

use std::time::Duration;

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;

use crate::http::{self, HttpServer, MAX_LOGIN_REPLY};
use crate::sasl::provider::{AnyError, DEADLINE};
use crate::tls::Tls;

pub(super) fn client() -> SharedHttpClient {
    http_client_fn(|settings, _| {
        // A short one is how the SDK finds out quickly that it is not on an EC2 instance.
        let connect_timeout = settings.connect_timeout().unwrap_or(DEADLINE);
        SharedHttpConnector::new(SdkConnector { connect_timeout })
    })
}

#[derive(Debug)]
struct SdkConnector {
    connect_timeout: Duration,
}

impl HttpConnector for SdkConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let sending = send(request, self.connect_timeout);
        HttpConnectorFuture::new(async { sending.await.map_err(ConnectorError::io) })
    }
}

async fn send(request: HttpRequest, connect_timeout: Duration) -> Result<HttpResponse, AnyError> {
    let body = request.body().bytes().map(Bytes::copy_from_slice);
    let body = body.ok_or("a request's body is a stream")?;
    let request = request.try_into_http1x()?.map(|_| body);
    let server = HttpServer::new(request.uri(), Tls::new(), None)?;
    let stream = tokio::time::timeout(connect_timeout, server.connect()).await;
    let stream = stream.map_err(|_| format!("{server} did not accept a connection in time"))??;
    let response = http::send(stream, request, MAX_LOGIN_REPLY).await?;
    Ok(response.map(SdkBody::from).try_into()?)
}
