//! Test sources for rendering, and the invariants that must hold for any attributes. The fuzz targets share this file.

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::policy::{FactPolicy, LabelPolicy, Policy};
use crate::render::{Details, File, OtherFacts, Problem, Rendered, Sources, render};
use crate::source::{
    Amounts, Chain, Content, Digest, Fact, Kind, Node, Object, ObjectName, Owner, OwnerReference, Pod, PodDetails,
    Quantity, Resources, Version,
};
use crate::spec::{PodVolumes, Spec};
use crate::syntax::Refusal;

/// A Secret value that must not appear in any message.
pub const MARKER: &str = "MARKER-7f3a";

pub struct World {
    pub policy: Policy,
    pub pod: Pod,
    pub details: PodDetails,
    /// The pod's `volumes`. The pod has one container, called `main`.
    pub volumes: Vec<Value>,
    pub node: Node,
    pub allocatable: Amounts,
    pub chain: Chain,
    pub facts: OtherFacts,
    pub objects: BTreeMap<ObjectName, Arc<Object>>,
    pub run_as_user: Option<u32>,
    pub fs_group: Option<u32>,
}

fn version(name: &str) -> Version {
    Version { uid: format!("{name}-uid"), resource_version: "7".into() }
}

fn owner(kind: &str, name: &str) -> Owner {
    Owner { api_version: "apps/v1".into(), kind: kind.into(), name: name.into(), uid: format!("{name}-uid") }
}

fn amounts(texts: &[(&str, &str)]) -> Amounts {
    Quantity::amounts(&texts.iter().map(|(name, text)| ((*name).to_owned(), (*text).to_owned())).collect())
}

fn details() -> PodDetails {
    let resources = Resources { requests: amounts(&[("cpu", "250m")]), limits: amounts(&[("memory", "64Mi")]) };
    PodDetails {
        namespace: "shop".into(),
        service_account: "web".into(),
        labels: [("app".to_owned(), Content::new("web"))].into(),
        annotations: [("note".to_owned(), Content::new(MARKER))].into(),
        resources: [("main".to_owned(), resources)].into(),
    }
}

fn volumes() -> Vec<Value> {
    let downward = json!([
        {"path": "notes", "fieldRef": {"fieldPath": "metadata.annotations"}},
        {"path": "cpu", "resourceFieldRef": {"containerName": "main", "resource": "limits.cpu"}},
    ]);
    let sources = json!([
        {"configMap": {"name": "app"}},
        {"secret": {"name": "raw", "items": [{"key": "bytes", "path": "dir/key"}]}},
        {"downwardAPI": {"items": downward}},
    ]);
    vec![
        json!({"name": "mixed", "projected": {"sources": sources}}),
        json!({"name": "alias", "csi": {"driver": crate::DRIVER_NAME, "volumeAttributes": {"from": "mixed"}}}),
        json!({"name": "tmp", "emptyDir": {}}),
    ]
}

/// Parses an env file by the rules of kubelet's parser. Panics if kubelet would reject the file, or if a name appears
/// twice.
pub fn as_kubelet_reads(file: &[u8]) -> BTreeMap<String, String> {
    assert!(file.len() <= 64 << 10 && !file.contains(&0));
    let mut lines = str::from_utf8(file).expect("UTF-8").lines();
    let mut variables = BTreeMap::new();
    while let Some(line) = lines.next() {
        let (name, first) = line.split_once("='").expect("NAME='");
        let mut value = first.to_owned();
        while !value.contains('\'') {
            value = format!("{value}\n{}", lines.next().expect("a closing quote"));
        }
        let (value, after) = value.split_once('\'').expect("a closing quote");
        assert!(after.is_empty() && !name.contains(['=', '#', ' ', '\t']), "{line:?}");
        assert_eq!(variables.insert(name.to_owned(), value.to_owned()), None);
    }
    variables
}

impl World {
    pub fn new() -> Self {
        let labels = [
            ("topology.kubernetes.io/zone", "z1"),
            ("kubernetes.io/hostname", "n1"),
            ("example.com/rack", "r1"),
            ("example.com/empty", ""),
        ];
        let extra = ["example.com/*".to_owned(), "example.com".to_owned()];
        let listed = ["nodeAnnotation:example.com/*", "namespaceLabel:team", "top:replicas"].map(String::from);
        let facts = |facts: &[(Fact, &str)]| facts.iter().map(|(fact, it)| (fact.clone(), (*it).to_owned())).collect();
        let set = owner("ReplicaSet", "web-1");
        let reference = OwnerReference { owner: set.clone(), controller: Some(true), block_owner_deletion: Some(true) };
        let mut world = Self {
            policy: Policy {
                labels: LabelPolicy::new(&extra).expect("valid patterns"),
                facts: FactPolicy::new(&listed).expect("valid facts"),
                ..Policy::default()
            },
            pod: Pod { name: "web-1-x".into(), version: version("pod"), owner_references: vec![reference] },
            details: details(),
            volumes: volumes(),
            allocatable: amounts(&[("cpu", "4"), ("memory", "8Gi"), ("hugepages-2Mi", "2Mi")]),
            node: Node {
                name: "n1".into(),
                version: version("node"),
                labels: labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
                named_labels: [("kubernetes.io/arch".to_owned(), "arm64".to_owned())].into(),
                // The driver never stores a fact that is not allowed. This Node has such a fact, to show that the
                // parser also rejects it.
                facts: facts(&[(Fact::NodeIp, "10.0.0.1"), (Fact::NodeProviderId, MARKER)]),
            },
            facts: OtherFacts {
                values: facts(&[
                    (Fact::ClusterName, "eu, west"),
                    (Fact::ClusterUid, "c-uid"),
                    (Fact::TopReplicas, "3"),
                ]),
                sources: Vec::new(),
            },
            chain: Chain { items: vec![set, owner("Deployment", "web")], broken: None },
            objects: BTreeMap::new(),
            run_as_user: None,
            fs_group: None,
        };
        world.put(Kind::Secret, "db", &[("password", MARKER.as_bytes()), (".dot", b"")]);
        world.put(Kind::Secret, "raw", &[("bytes", &[MARKER.as_bytes(), b"\xff\0"].concat())]);
        world.put(Kind::ConfigMap, "app", &[("a", b"1"), ("b", b"2")]);
        world
    }

    pub fn put(&mut self, kind: Kind, name: &str, data: &[(&str, &[u8])]) {
        let data = data.iter().map(|(key, value)| ((*key).to_owned(), Content::new(value.to_vec()))).collect();
        let annotations = [("v".to_owned(), Digest::of(b"1"))].into();
        let object = Object { version: version(name), annotations, data, ..Object::default() };
        self.objects.insert(ObjectName { kind, name: name.into() }, Arc::new(object));
    }

    pub fn sources(&self) -> Sources<'_> {
        let Self { pod, node, chain, facts, objects, run_as_user, fs_group, .. } = self;
        Sources {
            pod,
            node: Some(node),
            chain: Some(chain),
            facts,
            objects,
            run_as_user: *run_as_user,
            fs_group: *fs_group,
        }
    }

    pub fn parse(&self, attributes: &[(&str, &str)]) -> Result<Spec, Refusal> {
        Spec::parse(attributes.iter().copied(), &self.policy)?.with_volumes(&PodVolumes::new(&self.volumes, &["main"]))
    }

    pub fn render_spec(&self, spec: &Spec) -> Result<Rendered, Problem> {
        let details = Details { pod: &self.details, allocatable: &self.allocatable };
        render(spec, &self.sources(), details, &self.policy.limits, Timestamp::constant(1_800_000_000, 123_456_789))
    }

    /// Panics unless the attributes produce either a safe error message or a safe tree. Returns whether they produced a
    /// snapshot.
    pub fn assert_sound(&self, attributes: &[(&str, &str)]) -> bool {
        let is_typed = attributes.iter().any(|(a, b)| [a, b].iter().any(|t| t.contains("7f3a")));
        let assert_safe = |message: String| {
            assert!(!message.is_empty() && !message.contains(char::is_control), "{message:?}");
            assert!(!message.contains(MARKER) || is_typed);
            false
        };
        let spec = match self.parse(attributes) {
            Ok(spec) => spec,
            Err(refusal) => return assert_safe(refusal.to_string()),
        };
        for object in spec.all_objects() {
            let safe = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
            assert!(object.name.chars().all(safe) && object.name.starts_with(char::is_alphanumeric), "{object}");
        }
        let (tree, variables) = match self.render_spec(&spec) {
            Ok(Rendered { snapshot, variables, .. }) => (snapshot.tree, variables),
            Err(problem) => return assert_safe(problem.to_string()),
        };
        for name in variables.iter().flat_map(|file| as_kubelet_reads(file.content.bytes()).into_keys()) {
            assert!(spec.variables().any(|own| own == name), "a value has set the variable {name:?}");
        }
        let has_marker = |file: &File| file.content.bytes().windows(MARKER.len()).any(|it| it == MARKER.as_bytes());
        let may_have_marker = spec.all_objects().any(|object| object.kind == Kind::Secret) || spec.needs_pod();
        assert!(may_have_marker || is_typed || !tree.files.values().any(has_marker), "a Secret that is not named");
        let max_path = if spec.has_built_in_sources() { 3072 } else { 1024 };
        for path in tree.files.keys().chain(&tree.directories) {
            let parts: Vec<_> = Path::new(path).components().collect();
            assert!(parts.iter().all(|part| matches!(part, Component::Normal(name) if name.len() <= 255)), "{path:?}");
            assert_eq!(parts.len(), path.split('/').count(), "{path:?} is not clean");
            assert!(!path.starts_with("..") && !path.contains('\0') && path.len() <= max_path, "{path:?}");
            assert!(path.rsplit_once('/').is_none_or(|(parent, _)| tree.directories.contains(parent)), "{path:?}");
        }
        assert!(tree.files.iter().all(|(path, file)| file.mode <= 0o777 && !tree.directories.contains(path)));
        let bytes: usize = tree.files.values().map(|file| file.content.bytes().len()).sum();
        assert!(spec.has_built_in_sources() || bytes as u64 <= self.policy.limits.volume_bytes);

        // The spec's declared dependencies must be enough to render it, because the driver reads nothing else.
        let mut objects = self.objects.clone();
        objects.retain(|name, _| spec.all_objects().any(|needed| needed == name));
        let node = spec.needs_node().then_some(&self.node);
        let chain = spec.needs_chain().then_some(&self.chain);
        let (needs, mut facts) = (spec.fact_needs(), self.facts.clone());
        facts.values.retain(|fact, _| match fact {
            Fact::ClusterUid => needs.cluster_uid,
            Fact::TopReplicas => needs.top_replicas,
            _ => true,
        });
        let least = Sources { node, chain, facts: &facts, objects: &objects, ..self.sources() };
        let (no_details, no_amounts) =
            (PodDetails { namespace: "shop".into(), ..PodDetails::default() }, Amounts::new());
        let details = Details {
            pod: if spec.needs_pod() { &self.details } else { &no_details },
            allocatable: if spec.needs_node() { &self.allocatable } else { &no_amounts },
        };
        let again = render(&spec, &least, details, &self.policy.limits, Timestamp::UNIX_EPOCH);
        assert_eq!(again.map(|again| (again.snapshot.tree, again.variables)), Ok((tree, variables)));
        true
    }
}
