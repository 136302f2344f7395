//! The limits that keep one pod or namespace from exhausting the node.

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// The configured value of each limit. The `serve` command has a flag for each one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The maximum size of one volume's attributes, in bytes.
    pub attribute_bytes: u64,
    /// The maximum number of Secrets and ConfigMaps in one volume.
    pub objects: u64,
    /// The maximum number of files in one volume. The same limit applies separately to directories.
    pub files: u64,
    /// The maximum total size of one volume's files, in bytes.
    pub volume_bytes: u64,
    /// The maximum memory that one namespace may use on the node, in bytes.
    pub namespace_bytes: u64,
    /// The maximum memory that all namespaces together may use on the node, in bytes.
    pub node_bytes: u64,
}

impl Limits {
    /// The defaults of `serve` and of the chart.
    pub const DEFAULT: Self = Self {
        attribute_bytes: 256 * KIB,
        objects: 64,
        files: 4096,
        volume_bytes: 16 * MIB,
        namespace_bytes: 256 * MIB,
        node_bytes: 1024 * MIB,
    };

    /// Returns an error if `amount` exceeds the limit.
    pub fn check(&self, limit: Limit, amount: u64) -> Result<(), Exceeded> {
        let max = match limit {
            Limit::AttributeBytes => self.attribute_bytes,
            Limit::Objects => self.objects,
            Limit::Files => self.files,
            Limit::VolumeBytes => self.volume_bytes,
            Limit::NamespaceBytes => self.namespace_bytes,
            Limit::NodeBytes => self.node_bytes,
        };
        if amount > max { Err(Exceeded { limit, max }) } else { Ok(()) }
    }
}

/// Names one of the limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// [`Limits::attribute_bytes`].
    AttributeBytes,
    /// [`Limits::objects`].
    Objects,
    /// [`Limits::files`].
    Files,
    /// [`Limits::volume_bytes`].
    VolumeBytes,
    /// [`Limits::namespace_bytes`].
    NamespaceBytes,
    /// [`Limits::node_bytes`].
    NodeBytes,
}

/// The error for an exceeded limit. It omits the actual amount, which could reveal the size of a Secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exceeded {
    /// The limit that would be exceeded.
    pub limit: Limit,
    /// The configured value of the limit.
    pub max: u64,
}

impl std::error::Error for Exceeded {}

impl std::fmt::Display for Exceeded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const SPLIT: &str = "split the volume";
        const FREE: &str = "restart containers that hold old snapshots, remove pods";
        let (unit, fix, value, flag) = match self.limit {
            Limit::AttributeBytes => ("bytes of attributes per volume", SPLIT, "attributeBytes", "max-attribute-bytes"),
            Limit::Objects => ("objects per volume", SPLIT, "objectsPerVolume", "max-objects"),
            Limit::Files => ("files per volume", SPLIT, "filesPerVolume", "max-files"),
            Limit::VolumeBytes => ("bytes per volume", SPLIT, "volumeBytes", "max-volume-bytes"),
            Limit::NamespaceBytes => ("bytes per namespace on a node", FREE, "namespaceBytes", "max-namespace-bytes"),
            Limit::NodeBytes => ("bytes per node", FREE, "nodeBytes", "max-node-bytes"),
        };
        let max = self.max;
        write!(
            f,
            "over the limit of {max} {unit}: {fix}, or ask the administrator to raise the chart's limits.{value} (--{flag})"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_names_the_charts_value_for_its_limit() {
        use Limit::*;
        for limit in [AttributeBytes, Objects, Files, VolumeBytes, NamespaceBytes, NodeBytes] {
            let exceeded = Limits::DEFAULT.check(limit, u64::MAX).unwrap_err();
            let message = exceeded.to_string();
            let (value, _) = message.split_once("limits.").unwrap().1.split_once(' ').unwrap();
            let line = format!("\n  {value}: {}\n", exceeded.max);
            assert!(include_str!("../../deploy/chart/values.yaml").contains(&line), "{message}");
        }
    }
}
