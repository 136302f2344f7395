//! Warns about a container that tries to extend a variable which an annotation sets, as in `NAME: $(NAME),more`.

use crate::manifest::lookup::{containers, list, text};
use crate::manifest::{Findings, Workload};

/// Warns about each container that defines one of the `annotated` variables in terms of itself.
///
/// A container that sets such a variable does not get the value of the `env.downward.csi/` annotation, so kubelet has
/// nothing to substitute for `$(NAME)`.
pub fn warn_about(workload: &Workload, annotated: &[&str], findings: &mut Findings) {
    for container in containers(workload.spec) {
        for name in annotated {
            let first = list(container, "env").iter().find(|variable| text(variable, "name") == *name);
            // Kubelet reads `$$` as an escaped `$`, which does not start a reference.
            let uses_itself = |value: &str| value.split("$$").any(|part| part.contains(&format!("$({name})")));
            let Some(variable) = first.filter(|variable| uses_itself(text(variable, "value"))) else { continue };
            let message = format!(
                "the container {:?} sets {name} itself, so it does not get the annotation's value, and $({name}) stays \
                 as text: rename the annotation to env.downward.csi/BASE_{name}, and write $(BASE_{name}) here",
                text(container, "name")
            );
            findings.warning(workload.object.place(variable), message);
        }
    }
}
