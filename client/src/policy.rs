//! The flags that decide which volume attributes are accepted. `check` and `serve` share them, so that they accept the
//! same volumes.

use anyhow::Context;
use downward_csi_model::limits::Limits;
use downward_csi_model::policy::{FactPolicy, LabelPolicy, Policy};

#[derive(Debug, clap::Args)]
pub struct PolicyArgs {
    /// Node labels that pods may read besides the topology labels: keys, or patterns such as example.com/*
    #[arg(long, env = "DOWNWARD_CSI_EXTRA_LABELS", value_delimiter = ',', value_name = "LABELS")]
    extra_labels: Vec<String>,
    /// Facts that pods may read besides the defaults, such as node:providerID or namespaceLabel:example.com/*
    #[arg(long, env = "DOWNWARD_CSI_ALLOW_FACTS", value_delimiter = ',', value_name = "FACTS")]
    allow_facts: Vec<String>,
    /// The maximum size of a volume's attributes, in bytes
    #[arg(long, env = "DOWNWARD_CSI_MAX_ATTRIBUTE_BYTES", default_value_t = Limits::DEFAULT.attribute_bytes)]
    max_attribute_bytes: u64,
    /// The maximum number of Secrets and ConfigMaps in a volume
    #[arg(long, env = "DOWNWARD_CSI_MAX_OBJECTS", default_value_t = Limits::DEFAULT.objects)]
    max_objects: u64,
    /// The maximum number of files in a volume
    #[arg(long, env = "DOWNWARD_CSI_MAX_FILES", default_value_t = Limits::DEFAULT.files)]
    max_files: u64,
}

impl PolicyArgs {
    /// Builds the policy from the flags. `others` supplies the limits that depend on the size of the data, which have
    /// no flag here.
    pub fn policy(&self, others: Limits) -> anyhow::Result<Policy> {
        let labels = LabelPolicy::new(&self.extra_labels).context("--extra-labels")?;
        let facts = FactPolicy::new(&self.allow_facts).context("--allow-facts")?;
        let (attribute_bytes, objects, files) = (self.max_attribute_bytes, self.max_objects, self.max_files);
        Ok(Policy { labels, facts, cluster_name: None, limits: Limits { attribute_bytes, objects, files, ..others } })
    }
}
