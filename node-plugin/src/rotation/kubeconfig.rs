//! Finds the cluster and the user's credentials where kubectl does.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

/// Reads `file`, or else the files in `KUBECONFIG`, or else `~/.kube/config`. If there is none, it uses the service
/// account of the pod that it runs in.
pub async fn load(file: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
    let files = file.map_or_else(default_files, |file| vec![file.to_owned()]);
    if files.is_empty() && context.is_none() {
        return Config::incluster()
            .map_err(|_| anyhow!("there is no kubeconfig: set KUBECONFIG, or pass --kubeconfig"));
    }
    let mut merged = Kubeconfig::default();
    for file in &files {
        merged = merged.merge(read(file)?).with_context(|| format!("cannot merge {}", file.display()))?;
    }
    let known: Vec<_> = merged.contexts.iter().map(|context| context.name.as_str()).collect();
    match context.or(merged.current_context.as_deref()).unwrap_or_default() {
        name if known.contains(&name) => {}
        "" => bail!("the kubeconfig has no current context: pass --context with one of {known:?}"),
        name => bail!("the kubeconfig has no context {name:?}: pass --context with one of {known:?}"),
    }
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..Default::default() };
    Config::from_custom_kubeconfig(merged, &options)
        .await
        .map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))
}

/// As with kubectl, a file that does not exist is passed over.
fn default_files() -> Vec<PathBuf> {
    let files: Vec<_> = match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    files.into_iter().filter(|file| file.exists()).collect()
}

fn read(file: &Path) -> anyhow::Result<Kubeconfig> {
    Kubeconfig::read_from(file).map_err(|error| match error {
        KubeconfigError::ReadConfig(error, _) => anyhow!("cannot read the kubeconfig {}: {error}", file.display()),
        // The parser's own message is dropped, because it could quote the line that holds a token.
        _ => anyhow!("{} is not a valid kubeconfig: check it with `kubectl config view`", file.display()),
    })
}
