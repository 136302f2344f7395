{{/*
Templates that depend on the installed release. `helm template` cannot see the cluster, and so finds no release.
*/}}

{{- define "downward-csi.seesCluster" -}}
{{- if lookup "v1" "Namespace" "" "kube-system" }}true{{ end -}}
{{- end }}

{{/*
Not empty if Argo CD renders the chart. Argo CD runs `helm template`, and passes the kinds that the target cluster has.
Those kinds include Application unless Argo CD runs in another cluster, in which case the value argoCD must be set.
*/}}
{{- define "downward-csi.underArgoCD" -}}
{{- if not (include "downward-csi.seesCluster" .) -}}
{{- if kindIs "bool" .Values.argoCD -}}
{{- if .Values.argoCD }}true{{ end -}}
{{- else if .Capabilities.APIVersions.Has "argoproj.io/v1alpha1/Application" -}}
true
{{- end -}}
{{- end -}}
{{- end }}

{{/* Not empty if Helm or Argo CD manages the release. Both run a pre-delete hook, and then remove every object. */}}
{{- define "downward-csi.isManaged" -}}
{{- or (include "downward-csi.seesCluster" .) (include "downward-csi.underArgoCD" .) -}}
{{- end }}

{{/* Refuses a change of nodeIdentity that would take a permission away from the drivers that still run. */}}
{{- define "downward-csi.checkUpgrade" -}}
{{- with lookup "apps/v1" "DaemonSet" .Release.Namespace "downward-csi" -}}
{{- $before := "false" -}}
{{- range (first .spec.template.spec.containers).args -}}
{{- if hasPrefix "--node-identity=" . }}{{ $before = trimPrefix "--node-identity=" . }}{{ end -}}
{{- end -}}
{{- $after := include "downward-csi.nodeIdentity" $ -}}
{{- if and (ne $before $after) (not (has "transition" (list $before $after))) -}}
{{- $command := printf "helm upgrade %s CHART -n %s --reset-then-reuse-values" $.Release.Name $.Release.Namespace -}}
{{- fail (printf "nodeIdentity is %s, and this upgrade would make it %s, so the running drivers would lose permissions and stop refreshing volumes. To keep your current values, run: %s --set NAME=VALUE. To change nodeIdentity, first run: %s --set nodeIdentity=transition" $before $after $command $command) -}}
{{- end -}}
{{- end -}}
{{- end }}

{{/*
Says whether every node has the driver's second name, node.downward.csi. The result is `after-rollout` while an old
driver that registers only downward.csi may still run, and `on-every-node` after that.
*/}}
{{- define "downward-csi.secondName" -}}
{{- $known := include "downward-csi.seesCluster" . -}}
{{- with lookup "apps/v1" "DaemonSet" .Release.Namespace "downward-csi" -}}
{{- $before := dig "metadata" "annotations" "downward.csi/second-name" "" . -}}
{{- $isObserved := eq (int64 .status.observedGeneration) (int64 .metadata.generation) -}}
{{- $isRolledOut := and $isObserved (ge (int64 .status.updatedNumberScheduled) (int64 .status.currentNumberScheduled)) -}}
{{- $known = or (eq $before "on-every-node") (and $before $isRolledOut) -}}
{{- end -}}
{{- if $known }}on-every-node{{ else }}after-rollout{{ end -}}
{{- end }}
