{{- /*
Helm never upgrades what is in a chart's crds folder, so these are templates. Uninstalling must keep them, because
deleting the CRD deletes every NodeClaim.

A CRD that other controllers ship too is left alone if the cluster serves it, unless that copy is known to be ours.
*/}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $text := $.Files.Get $path | replace "\r\n" "\n" }}
{{- $crd := fromYaml $text }}
{{- $mark := "karpenter.hetzner.cloud/installed-by" }}
{{- $isAnothers := false }}
{{- if hasKey $crd.metadata.annotations $mark }}
  {{- $installed := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
  {{- $served := printf "%s/%s/%s" $crd.spec.group (first $crd.spec.versions).name $crd.spec.names.kind }}
  {{- $exists := or $installed ($.Capabilities.APIVersions.Has $served) }}
  {{- $isAnothers = and $exists (not (dig "metadata" "annotations" $mark "" $installed)) }}
{{- end }}
{{- if not $isAnothers }}
{{ $text | replace "\nmetadata:\n  annotations:\n" "\nmetadata:\n  annotations:\n    helm.sh/resource-policy: keep\n" }}
{{- end }}
{{- end }}
{{- end }}
