//! Finds the cluster and the user's credentials in the same places as kubectl.
//!
//! The kube crate's parser is stricter than kubectl's, and treats an empty field as if it were set. So kube never sees
//! the user's files: [`read_context`] reduces them to the context in use, without the fields that kubectl ignores.

mod files;
mod normalise;

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail, ensure};
use kube::Config;
use kube::config::{AuthInfo, Kubeconfig};
use serde_json::json;

use self::files::{Entry, Files};

/// Loads the client configuration from `file`, or else from the [default files](default_files). If there is no
/// kubeconfig, it uses the service account of the pod that the process runs in.
pub async fn load(file: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
    let files = file.map_or_else(default_files, |file| vec![file.to_owned()]);
    if files.is_empty() && context.is_none() {
        return Config::incluster()
            .map_err(|_| anyhow!("there is no kubeconfig: set KUBECONFIG, or pass --kubeconfig"));
    }
    let kubeconfig = read_context(&files, context)?;
    let names_a_proxy = kubeconfig.clusters.iter().flat_map(|named| &named.cluster).any(|it| it.proxy_url.is_some());
    let config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await;
    let mut config = config.map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))?;
    if !names_a_proxy && !takes_https_proxy(&config.cluster_url) {
        config.proxy_url = None;
    }
    prefer_token_file(&mut config.auth_info)?;
    Ok(config)
}

/// Returns the files in `KUBECONFIG`, or else `~/.kube/config`. As with kubectl, a file that does not exist is left
/// out.
pub fn default_files() -> Vec<PathBuf> {
    let files: Vec<_> = match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    files.into_iter().filter(|file| file.exists()).collect()
}

/// Reduces the files to a kubeconfig with exactly one context, one cluster and one user. It uses the context called
/// `name`, or else the current context. No error quotes a credential.
pub fn read_context(files: &[PathBuf], name: Option<&str>) -> anyhow::Result<Kubeconfig> {
    let files = Files::read(files)?;
    let name = name.filter(|name| !name.is_empty()).map_or_else(|| files.current_context(), str::to_owned);
    let Some(context) = files.find("context", &name) else {
        let known = files.names("context");
        match name.as_str() {
            "" => bail!("the kubeconfig has no current context: pass --context with one of {known:?}"),
            _ => bail!("the kubeconfig has no context {name:?}: pass --context with one of {known:?}"),
        }
    };
    let Some(cluster) = files.find("cluster", &context.text("cluster")) else {
        bail!(
            "cannot use the kubeconfig: its context {name:?} names the cluster {:?}, and its clusters are {:?}",
            context.text("cluster"),
            files.names("cluster")
        );
    };
    // kubectl sends no credentials for a user that does not exist.
    let user = files.find("user", &context.text("user")).unwrap_or_default();
    check(&cluster, &user)?;

    let namespace = Some(context.text("namespace")).filter(|namespace| !namespace.is_empty());
    let reduced = json!({
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
        "clusters": [{"name": name, "cluster": normalise::cluster(cluster)}],
        "users": [{"name": name, "user": normalise::user(user)}],
    });
    // The parser's own message is dropped, because it could quote a token.
    Kubeconfig::from_yaml(&reduced.to_string()).map_err(|_| {
        anyhow!(
            "the cluster or the user of the kubeconfig's context {name:?} has an invalid field: check it with \
             `kubectl config view --minify`"
        )
    })
}

/// Rejects the mistakes for which kube's own error would not name the cause.
fn check(cluster: &Entry, user: &Entry) -> anyhow::Result<()> {
    let server = cluster.text("server");
    ensure!(
        server.is_empty() || server.contains("://"),
        "the kubeconfig's server {:?} has no scheme: put https:// before it",
        server.rsplit('@').next().unwrap_or_default()
    );
    ensure!(
        user.has_file_or_data("client-key") || !user.has_file_or_data("client-certificate"),
        "the kubeconfig's user has a client certificate and no key: add client-key or client-key-data"
    );
    check_token(&user.text("token"))
}

/// Rejects a token that cannot be put in an HTTP header, because kube would panic on it.
fn check_token(token: &str) -> anyhow::Result<()> {
    ensure!(
        !token.trim().contains(char::is_control),
        "the kubeconfig's token has a line break or another control character inside it: put the token on one line"
    );
    Ok(())
}

/// True if requests to this server go through the proxy in `HTTPS_PROXY`. As with kubectl, requests to a loopback
/// address and plain HTTP requests do not.
fn takes_https_proxy(server: &http::Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    server.scheme_str() == Some("https") && !is_loopback
}

/// Prefers the token in `tokenFile` to `token`, and trims it. kubectl does both, and kube does neither.
fn prefer_token_file(user: &mut AuthInfo) -> anyhow::Result<()> {
    let text = user.token_file.as_ref().and_then(|file| std::fs::read_to_string(file).ok()).unwrap_or_default();
    let token = text.trim();
    check_token(token)?;
    if !token.is_empty() {
        // A file that needs no trimming is left to kube, which reads the file again every minute.
        user.token = (token != text).then(|| token.into());
    }
    Ok(())
}
